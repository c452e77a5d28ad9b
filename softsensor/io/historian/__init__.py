"""The layouts of a historian's exports."""
