"""Routing on HB domains plus switches: fold the problem, choose paths, and unfold the answer."""
