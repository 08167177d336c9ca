"""The agreement and its rounds. Nothing here does I/O or sees a local model."""
