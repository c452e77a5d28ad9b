"""Transforms that are fitted on training data and saved with the sensor."""
