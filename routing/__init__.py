"""How long does this traffic take on this network? Internal to railnet."""
