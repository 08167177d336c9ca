"""What one user adds to the ranking model's rounds: counts, pairs of items, or a sketch."""
