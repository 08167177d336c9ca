"""Files, frames and queries as events and tables."""
