"""The tuned number of every measure of similarity."""

# A similarity that rests on n entries is multiplied by n / (n + this), since a few agree by chance.
SHRINKAGE = 3
