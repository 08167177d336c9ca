"""How published experiments prepare WS-DREAM."""

from kinhash.data.interactions import Interactions

USERS, SERVICES = 339, 5825

_TIMEOUT = 20  # seconds


def answered(data: Interactions) -> Interactions:
    """Without failed calls, and without response times that reached the timeout."""
    values = data.values[:, 0]
    timed_out = (values >= _TIMEOUT) & (data.schema.better[0] == "lower")
    return data.take((values > 0) & ~timed_out)
