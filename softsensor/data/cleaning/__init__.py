"""Chooses the tags, periods and results that are fit to train on."""
