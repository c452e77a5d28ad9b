"""Soft sensors: predict product quality from plant readings, with an honest interval."""
