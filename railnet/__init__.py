"""Design, price and time GPU cluster networks."""
