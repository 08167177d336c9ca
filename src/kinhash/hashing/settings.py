"""The tuned number of the search among dense vectors."""

# A vector that rests on n entries has length sqrt(n / (n + this)), since a few agree by chance.
SHRINKAGE = 3
