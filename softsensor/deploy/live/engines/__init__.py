"""What a live sensor makes of each poll of the server. Engines do no input or output."""
