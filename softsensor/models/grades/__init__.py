"""Models for a plant that makes several grades: what they share, and what is each one's own."""
