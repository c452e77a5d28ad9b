"""From cells to times: dates, clocks and zones."""
