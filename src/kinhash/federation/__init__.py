"""A member, which joins its rounds to its ledger and its model, and the simulation."""
