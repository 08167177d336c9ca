"""A node's ledger: one SQLite file of what was agreed, spent, sent and received.

All of its SQL is in this package. Users appear in it only as tags: keyed hashes of their ids.
"""

from kinhash.federation.ledger.account import Account
from kinhash.federation.ledger.book import BehindError, Cap, Charge, Cohort, Ledger

__all__ = ["Account", "BehindError", "Cap", "Charge", "Cohort", "Ledger"]
