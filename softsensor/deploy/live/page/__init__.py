"""The read-only overview of a running service: a page, JSON and Prometheus metrics."""
