"""Comparisons, the audit, reports and the papers' experiments."""
