"""Ids, interactions, their readers, and the values that protocols hand to models."""
