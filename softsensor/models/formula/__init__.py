"""A sensor that fits on a page: a few gains, dead times and filters, and a bias."""
