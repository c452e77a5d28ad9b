"""Files, benchmark sets and simulators, as a continuous record or a set of batches."""
