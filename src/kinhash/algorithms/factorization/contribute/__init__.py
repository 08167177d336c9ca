"""What one user adds to each round, and the releases that come of it. No local fit is seen here."""
