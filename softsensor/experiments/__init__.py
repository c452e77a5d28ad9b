"""Runs, sweeps and searches, for the commands and for Python."""
