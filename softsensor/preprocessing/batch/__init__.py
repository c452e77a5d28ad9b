"""Batches of any length become rows of equal width: alignment and scaling."""
