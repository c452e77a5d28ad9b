"""Models of batch processes."""
