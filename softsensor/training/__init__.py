"""Trains many networks at once, as stacks, under Lightning."""
