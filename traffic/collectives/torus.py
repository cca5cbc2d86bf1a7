"""Reductions on a torus: rings in both directions along every axis that a group spans."""

import numpy as np

from traffic.arrays import Ints
from traffic.collectives.pieces import Lowered, pairs
from traffic.collectives.reductions import passes


def along_axes(op: str, members: Ints, shape: tuple[int, ...]) -> Lowered:
    """Reduce along one axis after another. An equal part of the buffer starts on each, to fill all links.

    Groups that are not boxes of one shape are taken as a single ring, in rank order.
    """
    boxes = _boxes(members, shape)
    sides = boxes.shape[1:]
    size = np.zeros(len(sides))
    for first in range(len(sides)):
        left = passes(op) / len(sides)
        for axis in np.roll(np.arange(len(sides)), -first):
            size[axis] += left * (1 - 1 / sides[axis])
            left /= sides[axis]
    parts = tuple(
        pairs(boxes, np.roll(boxes, step, axis=axis + 1), size[axis] / 2)
        for axis in range(len(sides))
        for step in (-1, 1)
    )
    # A torus link is a chip-to-chip link, as quick to start as an HB one.
    return Lowered(parts=parts, hb_steps=passes(op) * sum(side - 1 for side in sides))


def _boxes(members: Ints, shape: tuple[int, ...]) -> Ints:
    """[group, one axis for each torus axis that the groups span]."""
    ordered = np.sort(members, axis=1)
    sides = [len(np.unique(along)) for along in np.unravel_index(ordered[0], shape)]
    if np.prod(sides) != members.shape[1]:
        return members
    boxes = ordered.reshape(-1, *sides)
    for axis, along in enumerate(np.unravel_index(boxes, shape)):
        line = along[(slice(None), *(slice(None if other == axis else 1) for other in range(len(shape))))]
        if (along != line).any():
            return members
    return boxes.reshape(-1, *(side for side in sides if side > 1))
