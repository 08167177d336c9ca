"""What a curious member of a simulated run can work out from what it received."""
