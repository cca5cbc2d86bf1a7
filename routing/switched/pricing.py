"""Cheapest routes over all legal paths, third domains included.

A route leaves through the sender's NIC or through the best NIC of its domain, crosses from zone to zone, and
arrives likewise. So one zone-to-zone table and two domain-to-zone tables price every demand.
"""

from dataclasses import dataclass

import numpy as np

from routing.solvers.problem import Columns, Priced
from routing.switched.resources import Resources
from traffic.arrays import Bools, Floats, Ints, renumber
from traffic.errors import InputError

MAX_ZONES = 8192
_CHUNK = 1 << 18  # elements of a temporary table: small enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class _Crossings:
    """The cheapest way between zones: over bundles, or into a third domain and out on another NIC."""

    cost: Floats  # [zone, zone]
    previous: Ints  # [zone, node]: nodes are the zones, then the HB switch of each class
    enters: Ints  # [class, zone]: the cheapest cell between that zone and that switch
    leaves: Ints

    def relays(self, start: Ints, end: Ints) -> Ints:
        """The cells entered and left on the way, in order, padded with -1."""
        zones = len(self.cost)
        found = np.full((len(start), 0), -1)
        row, at = np.flatnonzero(start != end), end.copy()
        while len(row):
            before = self.previous[start[row], at[row]]
            relayed = before >= zones
            if relayed.any():
                via, domain = row[relayed], before[relayed] - zones
                before[relayed] = self.previous[start[via], before[relayed]]
                if (found[via] >= 0).all(axis=1).any():
                    found = np.pad(found, ((0, 0), (0, 2)), constant_values=-1)
                cells = self.enters[domain, before[relayed]], self.leaves[domain, at[via]]
                found[via] = np.column_stack([*cells, found[via, :-2]])
            at[row] = before
            row = row[before != start[row]]
        return found


def price(resources: Resources, weights: Floats, demand: Ints) -> Priced:
    folded, size = resources.folded, resources.folded.hb_size
    (hb_out, hb_in, nic_out, nic_in), uplinks = resources.split(weights)
    zone = folded.zone.reshape(-1, size)
    leave, arrive = (hb_in + nic_out).reshape(-1, size), (nic_in + hb_out).reshape(-1, size)
    crossings = _crossings(resources, zone, leave, arrive, uplinks)

    src, dst = folded.demands.src[demand], folded.demands.dst[demand]
    (senders, sender), (receivers, receiver) = renumber(src // size), renumber(dst // size)
    out_cost, out_slot = _best_slot(leave[senders], zone[senders], crossings.cost)
    in_cost, in_slot = _best_slot(arrive[receivers], zone[receivers], crossings.cost.T)

    found, pair = renumber(sender * len(receivers) + receiver)
    both_cost, both_slot = np.empty(len(found)), np.empty(len(found), dtype=np.int64)
    rows = max(_CHUNK // size, 1)
    for first in range(0, len(found), rows):
        part = slice(first, first + rows)
        from_domain, to_domain = found[part] // len(receivers), receivers[found[part] % len(receivers)]
        by_slot = (
            out_cost.ravel()[(from_domain * out_cost.shape[1])[:, None] + zone[to_domain]] + arrive[to_domain]
        )
        both_slot[part] = by_slot.argmin(axis=1)
        both_cost[part] = by_slot[np.arange(len(by_slot)), both_slot[part]]

    src_zone, dst_zone = folded.zone[src], folded.zone[dst]
    ways = np.stack(
        [
            nic_out[src] + crossings.cost[src_zone, dst_zone] + nic_in[dst],
            hb_out[src] + out_cost[sender, dst_zone] + nic_in[dst],
            nic_out[src] + in_cost[receiver, src_zone] + hb_in[dst],
            hb_out[src] + both_cost[pair] + hb_in[dst],
        ]
    )

    def build(wanted: Bools) -> Columns:
        at = np.flatnonzero(wanted)
        way = ways[:, at].argmin(axis=0)
        slot = np.choose(
            way, [dst[at] % size] * 2 + [in_slot[receiver[at], src_zone[at]], both_slot[pair[at]]]
        )
        end = dst[at] - dst[at] % size + slot
        start = np.where(way % 2, src[at] - src[at] % size + out_slot[sender[at], folded.zone[end]], src[at])
        relays = crossings.relays(folded.zone[start], folded.zone[end])
        hops = np.column_stack([start, relays, np.full(len(at), -1)])
        hops[np.arange(len(at)), 1 + (relays >= 0).sum(axis=1)] = end
        return resources.columns(demand[at], hops)

    return ways.min(axis=0), build


def _best_slot(port_cost: Floats, zone: Ints, onward: Floats) -> tuple[Floats, Ints]:
    """For each domain and zone, the cheapest way between its HB switch and that zone, and the slot it uses."""
    cost, slot = np.empty((len(zone), len(onward))), np.empty((len(zone), len(onward)), dtype=np.int64)
    rows = max(_CHUNK // (zone.shape[1] * len(onward)), 1)
    for first in range(0, len(zone), rows):
        part = slice(first, first + rows)
        # Neighbouring domains usually have the same zones, and then share one table.
        alike = zone[part][:1] if (zone[part] == zone[first]).all() else zone[part]
        by_slot = np.ascontiguousarray(onward[alike].transpose(0, 2, 1)) + port_cost[part, None, :]
        slot[part] = by_slot.argmin(axis=2)
        cost[part] = np.take_along_axis(by_slot, slot[part, :, None], axis=2)[:, :, 0]
    return cost, slot


def _crossings(
    resources: Resources, zone: Ints, leave: Floats, arrive: Floats, uplinks: Floats
) -> _Crossings:
    parent = resources.zones.parent
    zones = len(parent)
    if zones > MAX_ZONES:
        raise InputError(
            f"this fabric has {zones:,} rails and blocking bundles, but the optimiser's limit is {MAX_ZONES:,}. "
            "Use fewer rails, or a fixed policy such as pxn."
        )
    if zones == 1:
        nothing = np.zeros((1, 1), dtype=np.int64)
        return _Crossings(np.zeros((1, 1)), nothing, nothing, nothing)

    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    door = (np.arange(len(zone))[:, None] * zones + zone).ravel()
    costs, cells = np.full((2, len(zone) * zones), np.inf), np.zeros((2, len(zone) * zones), dtype=np.int64)
    for side, by_cell in enumerate((arrive.ravel(), leave.ravel())):
        np.minimum.at(costs[side], door, by_cell)
        best = np.flatnonzero(by_cell == costs[side, door])
        cells[side, door[best]] = best
    # Where classes are many, a few of them offer the cheapest way from every zone to every other.
    useful = np.arange(len(zone))
    if zones**2 < len(zone):
        into, out_of = costs.reshape(2, -1, zones)
        useful = np.unique([(into[:, [start]] + out_of).argmin(axis=0) for start in range(zones)])
    doors = renumber(door.reshape(zone.shape)[useful].ravel())[0]
    switch, beside = zones + doors // zones, doors % zones
    child = np.flatnonzero(parent >= 0)
    length = np.concatenate([uplinks[:, child].ravel(), costs[:, doors].ravel()])
    tail = np.concatenate([child, parent[child], beside, switch])
    head = np.concatenate([parent[child], child, switch, beside])
    alive, nodes = np.isfinite(length), zones + len(zone)
    graph = csr_array((length[alive], (tail[alive], head[alive])), shape=(nodes, nodes))
    cost, previous = dijkstra(graph, indices=np.arange(zones), return_predecessors=True)
    enters, leaves = cells.reshape(2, -1, zones)
    return _Crossings(np.ascontiguousarray(cost[:, :zones]), previous.astype(np.int64), enters, leaves)
