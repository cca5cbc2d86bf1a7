"""Grids of designs: evaluating a point, running many, and keeping what is done."""
