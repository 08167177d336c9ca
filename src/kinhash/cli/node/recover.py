"""`kinhash node recover`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kinhash.cli.node.common import Deadline, Folder, erase, open_node
from kinhash.cli.options import Encoding, Json
from kinhash.cli.output import note, say, show_json
from kinhash.errors import KinhashError


def recover(
    folder: Folder,
    erasures: Annotated[
        Path | None, Option(help="Your list of erased users, one a line, kept apart from backups.")
    ] = None,
    no_erasures: Annotated[bool, Option("--no-erasures", help="Nobody has been erased.")] = False,
    write_off: Annotated[
        str | None,
        Option(metavar="FINGERPRINT", help="Its members are gone: charge its whole budget."),
    ] = None,
    deadline: Deadline = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Catch up after a restored backup, while all the other members sync or run."""
    from kinhash.data.readers.side_tables import read_id_lines
    from kinhash.node.syncing import deadline_of, recover_all

    if (erasures is None) != no_erasures:
        raise KinhashError(
            "a backup brings erased users back; give your list of them with --erasures FILE, "
            "or say that there are none with --no-erasures"
        )
    node, seconds = open_node(folder), deadline_of(deadline)
    removed = erase(node, read_id_lines(erasures, encoding=encoding))[0] if erasures else 0
    checked = [terms.fingerprint for terms in recover_all(node, write_off, note, seconds)]
    if as_json:
        return show_json({"erased_events": removed, "agreements": checked})
    say(f"Erased {removed:,} events again, and caught up with {len(checked)} agreements.")
    return note("Import the events since the backup, then sync as usual.")
