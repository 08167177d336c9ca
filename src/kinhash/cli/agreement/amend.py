"""`kinhash agreement amend`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kinhash.cli.agreement import common
from kinhash.cli.options import Category, Encoding, Json
from kinhash.cli.output import note, note_categories
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.protocol.agreement import Agreement


def amend(
    path: common.File,
    output: common.NewFile,
    items: Annotated[Path | None, Option(help="A file of ids to add to the catalogue.")] = None,
    category: Category = None,
    add: Annotated[
        list[Path] | None,
        Option("--add-member", metavar="PATH", help="A joiner's member.json, or its folder."),
    ] = None,
    remove: Annotated[
        list[str] | None, Option("--remove-member", metavar="NAME", help="A leaver.")
    ] = None,
    colluders: common.Colluders = None,
    quorum: common.Quorum = None,
    wait: common.Wait = None,
    relay: common.Relay = None,
    certificate: common.Certificate = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Write the next agreement of a federation, for its members to accept."""
    from kinhash.node.keyring import read_cards

    terms = Agreement.load(path)
    given = {"colluders": colluders, "quorum": common.quorum_of(quorum), "wait": wait}
    changes = common.relay_terms(relay, certificate) | {
        k: v for k, v in given.items() if v is not None
    }
    if category and not items:
        raise KinhashError("--category names a column of --items; give that file too")
    new, categories = (
        common.read_catalogue(items, category, encoding) if items else (Ids.of([]), {})
    )
    if category:
        moved = {name: Ids.of(ids).without(new).texts for name, ids in terms.categories.items()}
        for name, ids in categories.items():
            moved[name] = moved.get(name, []) + ids
        changes["categories"] = moved
    if not (items or add or remove or changes):
        raise KinhashError("name a change, such as --items, --add-member, --quorum or --relay")
    amended = terms.amend(
        items=new,
        add=read_cards(add or ()),
        remove=remove or (),
        **changes,
    )
    if items and (amended.categories or (category and not terms.categories)):
        note_categories(amended.categories, amended.catalogue)
    common.write_terms(amended, output)
    added = len(amended.catalogue) - len(terms.catalogue)
    note(f"It adds {added:,} items. Totals and spending carry over, and joiners get the totals.")
    common.show_terms(amended, as_json)
