"""The page of one run, with a file for each of its parts."""
