"""`kinhash inspect`."""

from typing import Any

from kinhash.cli.options import Json
from kinhash.cli.output import say, show_fields, show_json, show_table
from kinhash.cli.source import Source, in_words, reads_data
from kinhash.data.repeats import IN_WORDS

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


@reads_data
def inspect(source: Source, as_json: Json = False) -> None:
    """Show how a data file is understood, and what it holds."""
    from kinhash.data.readers.summary import summarise

    facts = summarise(source.understand())
    if as_json:
        show_json(facts)
        return
    show_fields({name: words for name, words in _in_words(facts).items() if words})
    for rows in (facts["values"], facts["first_rows"]):
        say()
        show_table(rows)


def _in_words(facts: dict[str, Any]) -> dict[str, Any]:
    separator, time = facts["separator"], facts["time"]
    layout = [
        separator and f"separated by {_SEPARATORS.get(separator, separator)}",
        facts["header"] is False and "no header",
        facts["title_lines"] and f"{facts['title_lines']} lines of titles or totals passed over",
    ]
    spread = "from {min:,} to {max:,}, median {median:,}"
    return {
        "source": facts["source"],
        "layout": ", ".join(words for words in layout if words),
        **in_words(facts),
        "kind": facts["kind"],
        "events": f"{facts['events']:,}, filling {100 * facts['density']:.3g}% of the matrix",
        "duplicates": facts["duplicates"] and f"{facts['duplicates']:,} timed events, kept once",
        "repeats": facts["repeats"] and f"{facts['repeats']:,}; {IN_WORDS[facts['kind']]}",
        "users": f"{facts['users']:,}, with items {spread.format(**facts['items_per_user'])}",
        "items": f"{facts['items']:,}, with users {spread.format(**facts['users_per_item'])}",
        "time": time and f"{time['first']} to {time['last']}",
        "undated": time and time["undated"] and f"{time['undated']:,} events",
    }
