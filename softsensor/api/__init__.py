"""The Python surface, which the commands call too."""
