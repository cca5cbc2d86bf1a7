"""Solvers for the least-time flow. They see only resources, commodities and columns."""
