"""The commands and the sweep."""
