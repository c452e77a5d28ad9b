"""What every page is made of: blocks, charts, terms and the template."""
