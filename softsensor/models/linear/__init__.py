"""Ridge and PLS regression."""
