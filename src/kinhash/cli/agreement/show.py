"""`kinhash agreement show`."""

from kinhash.cli.agreement.common import ExpectedRows, ExpectedUsers, File, show_terms
from kinhash.cli.options import Json
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.forecast import USUAL_ROWS


def show(
    path: File,
    expected_users: ExpectedUsers = None,
    expected_rows: ExpectedRows = USUAL_ROWS,
    as_json: Json = False,
) -> None:
    """Give an agreement's fingerprint, and say what would leave a node under it."""
    show_terms(Agreement.load(path), as_json, expected_users, expected_rows)
