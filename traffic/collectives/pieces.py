"""Groups cut at the edges of HB domains, and the two moves that staged algorithms are made of.

A piece is the members of one group in one domain. A piece of x members cuts a buffer into x equal slices,
one for each member to own. Nothing here reads the number of rails: GPUs in one slot share a rail on every
fabric, so all the fabrics of a cluster are given the same traffic.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from traffic.arrays import Floats, Ints, runs
from traffic.parts import Block, Pairs, Part


@dataclass(frozen=True, kw_only=True, eq=False)
class Lowered:
    """The traffic of a collective of one byte, and the messages that follow one another in it."""

    parts: tuple[Part, ...]
    domain_stage: tuple[Part, ...] = ()  # more traffic: the stage inside domains, if the algorithm has one
    hb_steps: float = 0
    nic_steps: float = 0

    @property
    def all_parts(self) -> tuple[Part, ...]:
        return (*self.domain_stage, *self.parts)


def pairs(src: Ints, dst: Ints, size: Floats | float) -> Pairs:
    """Broadcast the three against each other, and leave out what does not move."""
    src, dst, sizes = (array.ravel() for array in np.broadcast_arrays(src, dst, np.asarray(size, float)))
    moves = (src != dst) & (sizes > 0)
    return Pairs(src[moves], dst[moves], sizes[moves])


def transposed(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple(part if isinstance(part, Block) else Pairs(part.dst, part.src, part.bytes) for part in parts)


def _overlaps(left: Ints, right: Ints) -> tuple[Ints, Ints, Ints, Floats]:
    """Cut a buffer into left[row] and into right[row] slices: the (row, i, j) that overlap, and how much."""
    row, i = runs(left)
    first = i * right[row] // left[row]
    item, offset = runs(-(-(i + 1) * right[row] // left[row]) - first)
    row, i, j = row[item], i[item], first[item] + offset
    a, b = left[row], right[row]
    return row, i, j, (np.minimum((i + 1) * b, (j + 1) * a) - np.maximum(i * b, j * a)) / (a * b)


class Pieces:
    """The pieces of `members` [group, member], numbered by group and then by domain."""

    def __init__(self, members: Ints, hb_size: int, host_size: int) -> None:
        self.members = members
        self.hb_size = hb_size
        self.host_size = host_size
        self.group_size = int(members.shape[1])
        self.gpu = np.sort(members, axis=1).ravel()
        domain = self.gpu // hb_size
        opens = np.append(True, domain[1:] != domain[:-1])
        opens[:: self.group_size] = True
        self.start = np.flatnonzero(opens)  # [piece]: its first place in `gpu`
        self.size = np.diff(self.start, append=len(self.gpu))
        self.piece_of = np.cumsum(opens) - 1  # [place in gpu]
        self.group = self.start // self.group_size
        self.span = np.bincount(self.group)  # [group]: its domains
        self.position = runs(self.span)[1]  # [piece]: its place in its group
        self.most_domains = int(self.span.max())
        self.most_members = int(self.size.max())
        self.even = int(self.size.min()) == self.most_members

    @cached_property
    def _slices(self) -> tuple[Ints, Ints]:
        """Owners in slice order, and a sorted key for (piece, slot).

        The order is by place in the host first, so that pieces with no slot in common still line up on a
        fabric with one rail for each GPU of a host.
        """
        slot = self.gpu % self.hb_size
        place = slot % self.host_size * (self.hb_size // self.host_size) + slot // self.host_size
        key = self.piece_of * self.hb_size + place
        order = np.argsort(key, kind="stable")
        return self.gpu[order], key[order]

    @property
    def owners(self) -> Ints:
        return self._slices[0]

    def rings(self, size: Floats) -> Pairs:
        """Each member sends size[piece] to the next in its piece."""
        following = np.arange(1, len(self.gpu) + 1)
        following[self.start + self.size - 1] = self.start
        return pairs(self.gpu, self.gpu[following], size[self.piece_of])

    def _same_slots(self, source: Ints, target: Ints) -> tuple[Ints, Ints, Ints]:
        """For each slot that a hop's two pieces both fill: the hop, and the two places in `owners`."""
        key = self._slices[1]
        hop, offset = runs(self.size[source])
        here = self.start[source][hop] + offset
        wanted = key[here] + (target - source)[hop] * self.hb_size
        there = np.minimum(np.searchsorted(key, wanted), len(key) - 1)
        found = key[there] == wanted
        return hop[found], here[found], there[found]

    def hops(self, source: Ints, target: Ints, size: Floats) -> tuple[Pairs, ...]:
        """Move size[hop] bytes, slice by slice, from the owners in one piece to the owners in another.

        They cross between the members whose slots match, which keeps them on rails; members without a match
        hand their slices over inside the domain. With no match at all, owners send to owners.
        """
        owners = self.owners
        hop, here, there = self._same_slots(source, target)
        lanes = np.bincount(hop, minlength=len(source))
        first_lane = np.cumsum(lanes) - lanes
        parts = [pairs(owners[here], owners[there], size[hop] / lanes[hop])]
        for piece, gateway in ((source, here), (target, there)):
            short = np.flatnonzero((lanes > 0) & (lanes < self.size[piece]))
            row, i, j, share = _overlaps(self.size[piece[short]], lanes[short])
            at = short[row]
            ends = owners[self.start[piece[at]] + i], owners[gateway[first_lane[at] + j]]
            src, dst = ends if piece is source else ends[::-1]
            parts.append(pairs(src, dst, size[at] * share))
        apart = np.flatnonzero(lanes == 0)
        row, i, j, share = _overlaps(self.size[source[apart]], self.size[target[apart]])
        at = apart[row]
        parts.append(
            pairs(owners[self.start[source[at]] + i], owners[self.start[target[at]] + j], size[at] * share)
        )
        return tuple(part for part in parts if part.count)

    def ring_of_pieces(self) -> tuple[Ints, Ints]:
        """Each piece of a group that spans domains, and the piece after it."""
        first = np.flatnonzero(self.position == 0)
        last = first + self.span - 1
        order = np.arange(len(self.start))
        # A group that starts and ends part way through domains may have no slot in both. Swapping its first
        # two pieces puts a full one on either side of each.
        long = self.span >= 4
        head, tail = first[long], last[long]
        swap = head[(self.size[head] < self.size[head + 1]) & (self.size[tail] < self.size[head + 1])]
        order[swap], order[swap + 1] = swap + 1, swap
        following = np.roll(order, -1)
        following[last] = order[first]
        spans = self.span[self.group] > 1
        return order[spans], following[spans]
