"""The evidence that the blend weighs, one file for each kind."""
