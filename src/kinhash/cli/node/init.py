"""`kinhash node init`."""

from typing import Annotated

from typer import Option

from kinhash.cli.node.common import Folder, Keep
from kinhash.cli.options import Delta, HalfLife, Json
from kinhash.cli.output import note, show_fields, show_json


def init(
    folder: Folder,
    name: Annotated[str | None, Option(help="As a member; by default the folder's.")] = None,
    epsilon: Annotated[float, Option(help="The most that any user may spend.")] = 4.0,
    delta: Delta = 1e-6,
    period: Annotated[
        str | None, Option(help="Grant that anew each month, quarter or year, not once for life.")
    ] = None,
    half_life: HalfLife = None,
    share_guests: Annotated[
        bool, Option("--share-guests", help="Let each guest's order take part, as one more user.")
    ] = False,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Make a node, with its key and its cap on what any user may spend."""
    from kinhash.federation.ledger import Cap
    from kinhash.node.folder import Node
    from kinhash.node.keyring import CARD

    name, cap = name or folder.resolve().name, Cap(epsilon, delta, period)
    node = Node.create(folder, name, cap, half_life=half_life, share_guests=share_guests, keep=keep)
    facts = {"name": node.name, "key": node.identity.public, "cap": node.cap}
    if as_json:
        return show_json(facts)
    show_fields(facts)
    return note(f"Send {folder / CARD} to whoever writes the agreement. The rest is private.")
