"""What `SparsityLSH` and `SimHashCF` have in common."""
