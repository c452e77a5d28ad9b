"""Watches the readings for faults and for unfamiliar conditions."""
