"""Lab feedback: corrects any model by the results as they arrive."""
