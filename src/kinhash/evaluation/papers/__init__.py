"""The two papers' experiments, and the claims that they make of them."""
