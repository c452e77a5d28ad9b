"""The one verdict on a sensor: its answers, the warnings beside them, and the role of chance."""
