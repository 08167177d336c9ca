"""`kinhash agreement withdraw`."""

from kinhash.cli.agreement.common import File, NodeFolder
from kinhash.cli.options import Json
from kinhash.cli.output import say, show_json
from kinhash.protocol.agreement import Agreement


def withdraw(folder: NodeFolder, path: File, as_json: Json = False) -> None:
    """Sync no more in an agreement's federation. Charges and totals stay."""
    from kinhash.node.folder import Node

    terms, member = Agreement.load(path), Node.open(folder).member()
    abandoned = member.unfinished(terms)
    member.withdraw(terms)
    if as_json:
        return show_json({"fingerprint": terms.fingerprint, "abandoned": abandoned})
    return say(
        f"Withdrawn{', and the open sync is abandoned' * abandoned}. Charges and totals stay. Ask "
        "the others to amend this node out, so that they do not wait for it."
    )
