"""How likely a user is to choose and like each item."""
