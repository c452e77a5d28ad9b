"""From cells to numbers."""
