"""Batches of any length become rows of equal width: alignment, scaling and screening."""
