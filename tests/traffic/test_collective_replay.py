"""Each algorithm is written out again here, chunk by chunk. It must reach its postcondition, and the chunks
that it sends must add up to the lowered matrix."""

import math
from collections import Counter
from fractions import Fraction
from itertools import groupby, pairwise, product

import numpy as np
import pytest

from traffic.collectives import REDUCTIONS, Collective, Pieces, lower
from traffic.groups import Groups
from traffic.matrix import TrafficMatrix

GPUS = 64


class Replay:
    """Who holds which chunk, as the set of GPUs whose inputs are summed in it."""

    def __init__(self, op, owner_of_chunk):
        self.op, self.owner, self.chunks = op, owner_of_chunk, list(owner_of_chunk)
        self.gpus = sorted(set(owner_of_chunk.values()))
        self.everyone = frozenset(self.gpus)
        self.reduces, self.gathers = op != "all_gather", op != "reduce_scatter"
        if self.reduces:
            self.held = {(gpu, chunk): frozenset([gpu]) for gpu in self.gpus for chunk in self.chunks}
        else:
            self.held = {(gpu, chunk): self.everyone for chunk, gpu in owner_of_chunk.items()}
        self.sent = Counter()

    def send(self, path, chunk, *, add):
        value = self.held[path[0], chunk]
        for src, dst in pairwise(path):
            self.sent[src, dst] += src != dst
        if add:
            assert not value & self.held[path[-1], chunk], "an input would be summed twice"
            value |= self.held[path[-1], chunk]
        self.held[path[-1], chunk] = value

    def along(self, order, chunk, *, add, path=lambda src, dst: (src, dst)):
        """Round a ring: a sum ends at order[0], and a copy starts there."""
        stops = [*order[1:], order[0]] if add else order
        for src, dst in pairwise(stops):
            self.send(path(src, dst), chunk, add=add)

    def matrix(self):
        for chunk, owner in self.owner.items():
            for gpu in self.gpus if self.gathers else [owner]:
                assert self.held.get((gpu, chunk)) == self.everyone
        dense = np.zeros((GPUS, GPUS))
        for (src, dst), chunks in self.sent.items():
            dense[src, dst] = chunks / len(self.chunks)
        return dense


def lowered(op, algorithm, members, hb_size=8, shape=()):
    collective = Collective(op, Groups((len(members),), (0,)), 1.0, algorithm=algorithm)
    parts = lower(collective, Pieces(np.array([members]), hb_size, hb_size), shape).all_parts
    return TrafficMatrix(GPUS, parts).to_numpy()


def starting_at(ring, item):
    at = ring.index(item)
    return [*ring[at:], *ring[:at]]


class Domains:
    """A group cut into domains of 8. A chunk is (its owner's piece, where it lies in that piece's share)."""

    def __init__(self, members):
        self.pieces = [tuple(piece) for _, piece in groupby(sorted(members), lambda gpu: gpu // 8)]
        grain = math.lcm(*range(1, max(map(len, self.pieces)) + 1))
        self.owner = {
            (piece, Fraction(k, len(piece) * grain)): piece[k // grain]
            for piece in self.pieces
            for k in range(len(piece) * grain)
        }
        self.ring = list(self.pieces)
        if len(self.ring) >= 4 and max(len(self.ring[0]), len(self.ring[-1])) < len(self.ring[1]):
            self.ring[:2] = self.ring[1::-1]

    @staticmethod
    def holder(piece, chunk):
        return piece[int(chunk[1] * len(piece))]

    def path(self, source, target, chunk):
        slots = sorted({gpu % 8 for gpu in source} & {gpu % 8 for gpu in target})
        gateways = [piece[0] // 8 * 8 + self.holder(slots, chunk) for piece in (source, target) if slots]
        return (self.holder(source, chunk), *gateways, self.holder(target, chunk))

    def inside(self, replay, chunk, *, add):
        for piece in self.pieces:
            replay.along(starting_at(piece, self.holder(piece, chunk)), chunk, add=add)


def random_group(seed):
    rng = np.random.default_rng(seed)
    domains = rng.choice(8, rng.integers(2, 7), replace=False)
    return [int(8 * d + slot) for d in domains for slot in rng.choice(5, rng.integers(1, 5), replace=False)]


GROUPS = [
    [0, 1],
    [0, 1, 2, 3, 4],
    [1, 9, 17],
    [0, 2, 8, 10, 16, 18, 24, 26],
    [6, 8, 10],
    [4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24],
    *map(random_group, range(6)),
]


@pytest.mark.parametrize("members", GROUPS)
@pytest.mark.parametrize("op", REDUCTIONS)
class TestReductions:
    def test_single_ring(self, op, members):
        replay = Replay(op, {gpu: gpu for gpu in members})
        for add in [True] * replay.reduces + [False] * replay.gathers:
            for gpu in members:
                replay.along(starting_at(members, gpu), gpu, add=add)
        np.testing.assert_allclose(lowered(op, "single-ring", members), replay.matrix())

    def test_direct(self, op, members):
        replay = Replay(op, {gpu: gpu for gpu in members})
        for add in [True] * replay.reduces + [False] * replay.gathers:
            for owner, other in product(members, members):
                if owner != other:
                    replay.send((other, owner) if add else (owner, other), owner, add=add)
        np.testing.assert_allclose(lowered(op, "direct", members), replay.matrix())

    def test_hierarchical(self, op, members):
        domains = Domains(members)
        replay = Replay(op, domains.owner)
        for chunk in replay.chunks:

            def path(source, target, chunk=chunk):
                return domains.path(source, target, chunk)

            order = starting_at(domains.ring, chunk[0])
            if replay.reduces:
                domains.inside(replay, chunk, add=True)
                replay.along(order, chunk, add=True, path=path)
            if replay.gathers:
                replay.along(order, chunk, add=False, path=path)
                domains.inside(replay, chunk, add=False)
        np.testing.assert_allclose(lowered(op, "hierarchical", members), replay.matrix())

    def test_ring_with_a_channel_for_each_slice(self, op, members):
        domains = Domains(members)
        grain = math.lcm(*range(1, max(map(len, domains.pieces)) + 1))
        channels = [Fraction(k, grain) for k in range(grain)]
        replay = Replay(op, {(gpu, channel): gpu for gpu in members for channel in channels})
        for chunk in replay.chunks:
            tours = [starting_at(piece, domains.holder(piece, chunk)) for piece in domains.ring]

            def path(src, dst, chunk=chunk):
                source, target = (next(p for p in domains.pieces if gpu in p) for gpu in (src, dst))
                return (src, dst) if source == target else (src, *domains.path(source, target, chunk))

            order = starting_at([gpu for tour in tours for gpu in tour], chunk[0])
            for add in [True] * replay.reduces + [False] * replay.gathers:
                replay.along(order, chunk, add=add, path=path)
        np.testing.assert_allclose(lowered(op, "ring", members), replay.matrix())

    def test_halving_doubling(self, op, members):
        size = len(members)
        core = 2 ** int(math.log2(size))
        replay = Replay(op, dict(enumerate(members)))
        extras = [(members[i], members[i - core], i) for i in range(core, size)]
        bits = [2**power for power in range(int(math.log2(core)))]
        for extra, helper, own in extras:
            for chunk in replay.chunks if replay.reduces else [own]:
                replay.send((extra, helper), chunk, add=replay.reduces)
        rounds = [(bit, True) for bit in bits] * replay.reduces + [
            (bit, False) for bit in bits[::-1]
        ] * replay.gathers
        for (bit, add), i, chunk in product(rounds, range(core), replay.chunks):
            if chunk % (2 * bit) == (i ^ bit if add else i) % (2 * bit):
                replay.send((members[i], members[i ^ bit]), chunk, add=add)
        for (extra, helper, own), chunk in product(extras, replay.chunks):
            if (chunk == own and replay.reduces) or (chunk != own and replay.gathers):
                replay.send((helper, extra), chunk, add=False)
        np.testing.assert_allclose(lowered(op, "halving-doubling", members), replay.matrix())


def tree_edges(low, high, count, parent=None):
    """(child, parent), children first, of the in-order tree between low and high, cut off at count."""
    if high - low < 2:
        return []
    middle = (low + high) // 2
    if middle > count:
        return tree_edges(low, middle, count, parent)
    below = tree_edges(low, middle, count, middle) + tree_edges(middle, high, count, middle)
    return below + [(middle, parent)] * (parent is not None)


@pytest.mark.parametrize("members", [*GROUPS, list(range(0, 56, 8))])
def test_tree(members):
    domains = Domains(members)
    if len(domains.pieces) == 1:
        nodes, chunks = [(gpu,) for gpu in members], [(half, 0) for half in (0, 1)]
        domains.pieces, domains.path = nodes, lambda source, target, chunk: (*source, *target)
    else:
        nodes, chunks = domains.pieces, [(half, Fraction(k, 12)) for half in (0, 1) for k in range(12)]
    replay = Replay("all_reduce", {gpu: gpu for gpu in members})
    replay.chunks, replay.owner = chunks, dict.fromkeys(chunks)
    replay.held = {(gpu, chunk): frozenset([gpu]) for gpu in members for chunk in chunks}
    for chunk in chunks:
        edges = [
            [nodes[(end - chunk[0]) % len(nodes)] for end in edge] for edge in tree_edges(0, 64, len(nodes))
        ]
        domains.inside(replay, chunk, add=True)
        for child, parent in edges:
            replay.send(domains.path(child, parent, chunk), chunk, add=True)
        for child, parent in reversed(edges):
            replay.send(domains.path(parent, child, chunk), chunk, add=False)
        domains.inside(replay, chunk, add=False)
    np.testing.assert_allclose(lowered("all_reduce", "tree", members), replay.matrix())


@pytest.mark.parametrize("members", GROUPS)
@pytest.mark.parametrize("algorithm", ["hierarchical", "single-ring", "direct"])
def test_broadcast(algorithm, members):
    domains, gpus = Domains(members), sorted(members)
    replay = Replay("broadcast", {gpu: gpu for gpu in members})
    replay.chunks = [(0, Fraction(k, 12)) for k in range(12)]
    replay.owner = dict.fromkeys(replay.chunks)
    replay.held = {(gpus[0], chunk): replay.everyone for chunk in replay.chunks}
    for chunk in replay.chunks:
        if algorithm == "direct":
            for gpu in gpus[1:]:
                replay.send((gpus[0], gpu), chunk, add=False)
        elif algorithm == "single-ring" or len(domains.pieces) == 1:
            replay.along(gpus, chunk, add=False)
        else:
            replay.send((gpus[0], domains.holder(domains.pieces[0], chunk)), chunk, add=False)
            replay.along(domains.pieces, chunk, add=False, path=lambda a, b, c=chunk: domains.path(a, b, c))
            domains.inside(replay, chunk, add=False)
    np.testing.assert_allclose(lowered("broadcast", algorithm, members), replay.matrix())


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("sides", [(4, 1, 1), (1, 3, 4), (2, 3, 4)])
def test_torus(op, sides):
    shape = (4, 4, 4)
    points = list(product(*map(range, sides)))
    gpu = {point: int(np.ravel_multi_index(point, shape)) for point in points}
    axes = [axis for axis in range(3) if sides[axis] > 1]
    replay = Replay(
        op, {(point, first, way): gpu[point] for point in points for first in axes for way in (1, -1)}
    )
    for chunk in replay.chunks:
        goal, first, way = chunk
        order = starting_at(axes, first)
        stages = [(i, True) for i in range(len(axes))] * replay.reduces
        for stage, add in stages + [(i, False) for i in reversed(range(len(axes)))] * replay.gathers:
            axis = order[stage]
            for start in points:
                if all(start[done] == goal[done] for done in order[: stage + 1]):
                    steps = [(start[axis] + way * i) % sides[axis] for i in range(sides[axis])]
                    replay.along([gpu[(*start[:axis], s, *start[axis + 1 :])] for s in steps], chunk, add=add)
    np.testing.assert_allclose(lowered(op, "auto", list(gpu.values()), 1, shape), replay.matrix())
