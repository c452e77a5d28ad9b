"""The parts of `make bench-speed`. Each has `measure()`: rows of what, measured, target."""
