"""Features, model, lab feedback, intervals and health checks as one object."""
