"""Variational matrix factorisation, as steps over sums that any number of parts can supply."""
