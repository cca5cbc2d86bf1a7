"""Who sends how much to whom? Internal to railnet."""
