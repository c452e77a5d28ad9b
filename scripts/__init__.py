"""Benchmark drivers, run from the Makefile."""
