"""Re-exports `Account` for `home.py`."""

from kinhash.federation.ledger import Account as Account
