"""Simple rules, and the methods that the two papers compare themselves with."""
