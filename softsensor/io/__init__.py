"""Reads a plant's own historian and lab files, and writes tables."""
