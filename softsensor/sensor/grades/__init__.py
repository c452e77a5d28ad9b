"""What a continuous sensor adds for a plant that makes several grades."""
