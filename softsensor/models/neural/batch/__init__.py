"""The networks of the batch paper."""
