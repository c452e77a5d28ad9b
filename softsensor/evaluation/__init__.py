"""Splits, replay, cross-validation and metrics."""
