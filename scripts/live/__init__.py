"""The simulated plants and the peers of the live benchmark."""
