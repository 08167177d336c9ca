"""The papers' searches, averages and published protocols."""
