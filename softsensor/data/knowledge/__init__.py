"""What an engineer knows of the process: derived tags, required inputs, dead times and signs."""
