"""What a prediction can be asked beside its value: why it is so, and where it is going."""
