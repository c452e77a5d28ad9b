"""The sensor of `model=formula`, which a control system can run number for number."""
