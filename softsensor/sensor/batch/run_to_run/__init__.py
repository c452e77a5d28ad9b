"""Levels, drift and lab feedback from batch to batch."""
