"""`kinhash node evaluate`."""

from typing import Annotated

from typer import Option

from kinhash.cli.node.common import Fingerprint, Folder, open_node
from kinhash.cli.options import Json, Seed, SplitBy
from kinhash.cli.output import note, progress, say, show_json, show_table


def evaluate(
    folder: Folder,
    agreement: Fingerprint = None,
    split: SplitBy = None,
    test: Annotated[
        float | None, Option(help="The share to hold out of the events that no sync has used.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare the model with and without the released totals. Nothing is sent or spent."""
    from kinhash.node.benefit import benefit_of
    from kinhash.scoring.splits import HELD_OUT

    node = open_node(folder)
    with progress("Fitting both"):
        found = benefit_of(node, node.member().agreement(agreement), seed, split, test)
    if as_json:
        return show_json(found)
    title = f"On {found.events:,} events of {found.users:,} users that no sync has used:"
    show_table(map(vars, found.gains), title)
    show_table(({"rule": name} | row for name, row in found.rules.items()), "\nSimple rules:")
    say(f"\nThe test is on {HELD_OUT[found.split]}.")
    return note("A gain above 0 means that the totals help; low and high are its 95% interval.")
