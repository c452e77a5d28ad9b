"""A sensor after its training: whether it still works, and whether a successor is better."""
