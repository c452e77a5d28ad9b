"""Sequence networks, each a plain module by the contract of docs/extending.md."""
