"""The resources of a folded network, and which of them a route uses.

Resources are numbered: HB out, HB in, NIC out and NIC in by cell, up and down by zone, then the pools
out of and into each class. A route is its network hops between cells, as in `Paths.hops`, or EVEN_SPLIT.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from routing.hashing import mix
from routing.solvers.problem import Columns, Pools
from routing.switched.fold import Folded
from routing.switched.zones import Zones
from traffic.arrays import Bools, Floats, Ints, runs

HB_OUT, HB_IN, NIC_OUT, NIC_IN = range(4)
EVEN_SPLIT = -2  # in place of hops: an equal share goes between each pair of like slots
PORT_NAMES = ("hb_out", "hb_in", "nic_out", "nic_in")


@dataclass(frozen=True, eq=False)
class Resources:
    folded: Folded
    zones: Zones

    def join(self, hb: Floats, nic: Floats, uplinks: Floats | float = 0.0) -> Floats:
        """One vector from tables by [direction, cell] and [direction, zone]; a row serves both directions."""
        ports, zones = (2, self.folded.cells), (2, len(self.zones.parent))
        tables = np.broadcast_to(hb, ports), np.broadcast_to(nic, ports), np.broadcast_to(uplinks, zones)
        return np.concatenate(
            [*(table.ravel() for table in tables), np.zeros(2 * len(self.folded.class_size))]
        )

    def split(self, values: Floats) -> tuple[Floats, Floats]:
        """The tables by [port, cell] and by [direction, zone]."""
        ports = 4 * self.folded.cells
        return values[:ports].reshape(4, -1), values[ports : self.pools.first].reshape(2, -1)

    @cached_property
    def pools(self) -> Pools:
        cells, size = self.folded.cells, self.folded.hb_size
        cell = np.arange(cells).reshape(-1, size)
        sides = ((HB_IN, NIC_OUT), (NIC_IN, HB_OUT))
        members = np.vstack([np.hstack([first * cells + cell, then * cells + cell]) for first, then in sides])
        return Pools(first=4 * cells + 2 * len(self.zones.parent), members=members, share=1 / size)

    @cached_property
    def _layout(self) -> Ints:
        """Classes with equal numbers have all their ports alive, and their slots in the same zones."""
        folded, size = self.folded, self.folded.hb_size
        whole = (folded.nic_bytes_per_s * folded.hb_bytes_per_s > 0).reshape(-1, size).all(axis=1)
        zones = (mix(folded.zone, 1).reshape(-1, size) * mix(np.arange(size), 2)).sum(axis=1)
        return np.where(whole & (size > 1), np.unique(zones, return_inverse=True)[1], -1)

    def can_split(self, demand: Ints) -> Bools:
        demands, size = self.folded.demands, self.folded.hb_size
        sender = self._layout[demands.src[demand] // size]
        can: Bools = (sender >= 0) & (sender == self._layout[demands.dst[demand] // size])
        return can

    def even_splits(self, demand: Ints) -> Columns:
        folded, cells, share = self.folded, self.folded.cells, self.pools.share
        src, dst = folded.demands.src[demand], folded.demands.dst[demand]
        # The pools charge every slot for a relay. The sender's and the receiver's own shares need none.
        entries = (
            (self.pools.first + src // folded.hb_size, 1.0),
            (self.pools.first + (cells + dst) // folded.hb_size, 1.0),
            (HB_OUT * cells + src, 1 - share),
            (HB_IN * cells + src, -share),
            (HB_OUT * cells + dst, -share),
            (HB_IN * cells + dst, 1 - share),
        )
        return Columns(
            commodity=demand,
            route=np.full((len(demand), 2), EVEN_SPLIT),
            relayed=1 - share * ((src - dst) % folded.hb_size == 0),
            hops=np.full(len(demand), 2 - 2 * share),
            entry_column=np.tile(np.arange(len(demand)), len(entries)),
            entry_resource=np.concatenate([resource for resource, _ in entries]),
            entry_share=np.repeat([amount for _, amount in entries], len(demand)),
        )

    def split_when_hot(self, columns: Columns, overrun_s: Floats) -> Columns:
        """The same, but what is relayed anyway to or from an overrun domain is split over all rails."""
        demands, size, demand = self.folded.demands, self.folded.hb_size, columns.commodity
        hot = self.split(overrun_s)[0].reshape(4, -1, size).any(axis=(0, 2))
        splits = (columns.relayed > 0) & self.can_split(demand)
        splits &= hot[demands.src[demand] // size] | hot[demands.dst[demand] // size]
        return columns.where(~splits) + self.even_splits(demand[splits])

    def joined(self, start: Ints, end: Ints) -> Bools:
        """Whether the network has a live path from one cell's NIC to another's."""
        reach, alive = self.zones.reach[self.folded.zone], self.folded.nic_bytes_per_s > 0
        joined: Bools = (reach[start] == reach[end]) & alive[start] & alive[end]
        return joined

    def columns(self, demand: Ints, hops: Ints) -> Columns:
        cells, zones = self.folded.cells, len(self.zones.parent)
        used: list[tuple[Ints, Ints]] = []
        relays = np.zeros(len(demand))
        at = self.folded.demands.src[demand]

        def cross_hb(column: Ints, to: Ints) -> None:
            moves = at[column] != to
            column = column[moves]
            relays[column] += 1
            used.extend([(column, HB_OUT * cells + at[column]), (column, HB_IN * cells + to[moves])])

        for hop in range(0, hops.shape[1], 2):
            column = np.flatnonzero(hops[:, hop] >= 0)
            start, end = hops[column, hop], hops[column, hop + 1]
            cross_hb(column, start)
            used.extend([(column, NIC_OUT * cells + start), (column, NIC_IN * cells + end)])
            for level in self.zones.chain.T:
                up, down = level[self.folded.zone[start]], level[self.folded.zone[end]]
                for direction, bundle in enumerate((up, down)):
                    crosses = (up != down) & (bundle >= 0)
                    used.append((column[crosses], 4 * cells + direction * zones + bundle[crosses]))
            at[column] = end
        cross_hb(np.arange(len(demand)), self.folded.demands.dst[demand])
        column, resource = (np.concatenate(side) for side in zip(*used, strict=True))
        return Columns(
            commodity=demand,
            route=hops,
            relayed=np.minimum(relays, 1),
            hops=relays,
            entry_column=column,
            entry_resource=resource,
            entry_share=np.ones(len(column)),
        )

    def suggest(self, demand: Ints, time_s: float, pooled: bool) -> Columns:
        """The sender's rail, the receiver's, and an even split or enough other rails to fit in `time_s`."""
        folded, size = self.folded, self.folded.hb_size
        src, dst = folded.demands.src[demand], folded.demands.dst[demand]
        splits = self.can_split(demand) & pooled
        nics = folded.demands.bytes[demand] / (np.maximum(folded.nic_bytes_per_s[src], 1e-30) * time_s)
        others = np.minimum(3 * nics, size).astype(np.int64)
        if len(folded.demands.src) * size <= 10_000:
            others[:] = size
        which, offset = runs(others * ~splits)
        slot = (src[which] + dst[which] + demand[which] + offset) % size
        which = np.concatenate([np.arange(len(demand)), np.arange(len(demand)), which])
        slot = np.concatenate([src % size, dst % size, slot])
        start, end = src[which] - src[which] % size + slot, dst[which] - dst[which] % size + slot
        alive = folded.hb_bytes_per_s > 0
        usable = self.joined(start, end) & alive[start] & alive[end]
        rails = self.columns(demand[which[usable]], np.column_stack([start[usable], end[usable]]))
        return rails + self.even_splits(demand[splits])
