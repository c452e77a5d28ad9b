"""The layouts of a lab's exports."""
