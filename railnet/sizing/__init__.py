"""From traffic to the cheapest switched fabric that carries it."""
