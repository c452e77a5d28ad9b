"""Step capture: the one place that leans on private parts of torch."""
