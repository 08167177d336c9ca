"""The recommenders, their shared base and their file format."""
