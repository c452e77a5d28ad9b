"""Reading a plant's own historian and lab files."""
