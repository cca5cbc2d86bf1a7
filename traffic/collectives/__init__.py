"""Collectives, and the algorithms that lower them to pairs and blocks."""

from traffic.collectives.collective import (
    ALGORITHMS,
    OPS,
    POINT_TO_POINT,
    REDUCTIONS,
    Collective,
    TokenRouting,
)
from traffic.collectives.lowering import algorithms_for, lower
from traffic.collectives.pieces import Lowered, Pieces

__all__ = [
    "ALGORITHMS",
    "OPS",
    "POINT_TO_POINT",
    "REDUCTIONS",
    "Collective",
    "Lowered",
    "Pieces",
    "TokenRouting",
    "algorithms_for",
    "lower",
]
