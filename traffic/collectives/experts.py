"""Expected traffic of sending tokens to their experts. Bringing results back is its transpose."""

import numpy as np

from traffic.arrays import runs
from traffic.collectives.collective import TokenRouting
from traffic.collectives.pieces import Lowered, Pieces, pairs
from traffic.collectives.reductions import at_once
from traffic.parts import Block, Part, check_pair_count


def dispatch(routing: TokenRouting, pieces: Pieces) -> Lowered:
    """With skew, each group's lowest GPU is the busy one, and the others give up load evenly."""
    if routing.deduplicate:
        return _deduplicated(routing, pieces)
    size = pieces.group_size
    each = routing.top_k / size
    # A token cannot pick more of a member's experts than it has.
    most = max(each, min(routing.top_k, routing.experts / size))
    moved = _moved(min(routing.skew, most / each), size)
    even = Block(pieces.members, np.full(len(pieces.members), (1 - moved) * each))
    hot = pairs(pieces.members, pieces.members.min(axis=1, keepdims=True), moved * routing.top_k)
    return at_once(pieces, (even, hot))


def _moved(skew: float, size: int) -> float:
    """The share of the even traffic that must go to one member instead, to give it `skew` times the mean."""
    return min(1.0, (skew - 1) / (size - 1))


def _deduplicated(routing: TokenRouting, pieces: Pieces) -> Lowered:
    """A token crosses once to each domain that needs it, on the sender's rail, and is copied out there."""
    size = pieces.group_size
    to_gpu = routing.reach(1 / size)
    moved = _moved(min(routing.skew, 1 / to_gpu), size)
    to_piece = np.zeros(len(pieces.size))
    inside: list[Part] = []
    for members in np.unique(pieces.size).tolist():
        alike = pieces.size == members
        to_piece[alike] = (1 - moved) * routing.reach(members / size)
        if members > 1:
            # Each member hands out its own tokens and an equal part of those that arrive.
            rows = pieces.gpu[alike[pieces.piece_of]].reshape(-1, members)
            inside.append(Block(rows, np.full(len(rows), (1 - moved) * to_gpu * size / members)))

    across: list[Part] = []
    if pieces.even and pieces.most_domains > 1 and _aligned(pieces):
        lanes = pieces.gpu.reshape(-1, pieces.most_domains, pieces.most_members).transpose(0, 2, 1)
        rows = lanes.reshape(-1, pieces.most_domains)
        across.append(Block(rows, np.full(len(rows), to_piece[0])))
    elif pieces.most_domains > 1:
        check_pair_count(len(pieces.gpu) * pieces.most_domains, "Align expert groups with HB domains.")
        source, offset = runs(pieces.span[pieces.group])
        target = source - pieces.position[source] + offset
        source, target = source[source != target], target[source != target]
        across += pieces.hops(source, target, pieces.size[source] * to_piece[target])

    if moved:
        extra = moved * size * to_gpu
        source = np.flatnonzero(pieces.position > 0)
        target = source - pieces.position[source]
        across += pieces.hops(source, target, pieces.size[source] * np.minimum(extra, 1 - to_piece[target]))
        near = np.flatnonzero(pieces.position[pieces.piece_of] == 0)
        piece = pieces.piece_of[near]
        inside.append(
            pairs(pieces.gpu[near], pieces.gpu[pieces.start[piece]], extra * size / pieces.size[piece])
        )
    return Lowered(
        parts=tuple(across),
        domain_stage=tuple(inside),
        hb_steps=int(pieces.most_members > 1),
        nic_steps=int(pieces.most_domains > 1),
    )


def _aligned(pieces: Pieces) -> bool:
    """Whether the equal pieces of each group fill the same slots."""
    slots = (pieces.gpu % pieces.hb_size).reshape(-1, pieces.most_domains, pieces.most_members)
    return bool((slots == slots[:, :1]).all())
