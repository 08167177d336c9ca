"""What a round is, whatever the method: its plan, its parts and its total."""
