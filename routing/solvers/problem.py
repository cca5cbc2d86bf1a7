"""The flow problem: minimise T such that no resource carries more than its capacity x T."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from routing.solution import stack_padded
from traffic.arrays import Bools, Floats, Ints, renumber, sum_by

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Among paths that tie on relayed bytes, this much a hop makes the shorter one win.
HOP_COST = 1e-3
# Times that differ by less than this share are the same time.
EXACT = 1e-9


@dataclass(frozen=True, kw_only=True, eq=False)
class Columns:
    """Ways to carry commodities. A byte on column c puts entry_share[e] bytes on entry_resource[e], for each
    entry e with entry_column[e] == c."""

    commodity: Ints
    route: Ints  # [column, :], in the network's own terms
    relayed: Floats  # the share of the column's bytes that passes through a third GPU
    hops: Floats
    entry_column: Ints
    entry_resource: Ints
    entry_share: Floats

    def __len__(self) -> int:
        return len(self.commodity)

    def __add__(self, other: "Columns") -> "Columns":
        return Columns(
            commodity=np.append(self.commodity, other.commodity),
            route=stack_padded([self.route, other.route]),
            relayed=np.append(self.relayed, other.relayed),
            hops=np.append(self.hops, other.hops),
            entry_column=np.append(self.entry_column, other.entry_column + len(self)),
            entry_resource=np.append(self.entry_resource, other.entry_resource),
            entry_share=np.append(self.entry_share, other.entry_share),
        )

    def touches(self, resource: Bools) -> Bools:
        """Which columns list one of these resources, not counting what their pools spill onto."""
        found = np.zeros(len(self), dtype=bool)
        found[self.entry_column[resource[self.entry_resource] & (self.entry_share > 0)]] = True
        return found

    def where(self, keep: Bools) -> "Columns":
        entries = np.flatnonzero(keep[self.entry_column])
        return Columns(
            commodity=self.commodity[keep],
            route=self.route[keep],
            relayed=self.relayed[keep],
            hops=self.hops[keep],
            entry_column=(np.cumsum(keep) - 1)[self.entry_column[entries]],
            entry_resource=self.entry_resource[entries],
            entry_share=self.entry_share[entries],
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Pools:
    """Stand-ins for even splits, which keep a column short however many rails there are.

    Pool p is resource first + p, with no capacity. A byte on it puts `share` bytes on each of members[p].
    """

    first: int
    members: Ints
    share: float


# The cost a byte of each commodity's cheapest route, and a way to build the routes of some of them.
Priced = tuple[Floats, Callable[[Bools], Columns]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    capacity: Floats  # bytes per second; 0 for a failed resource
    base_bytes: Floats  # traffic that has no choice of route
    commodity_bytes: Floats
    # Shortest routes over all legal paths for the given commodities; failed resources weigh infinity.
    price: Callable[[Floats, Ints], Priced]
    # Routes worth trying at once for some commodities, given a lower bound on the time; with pools if asked.
    suggest: Callable[[Ints, float, bool], Columns | None]
    pools: Pools | None = None

    @cached_property
    def seconds_per_byte(self) -> Floats:
        return np.divide(1, self.capacity, out=np.zeros(len(self.capacity)), where=self.capacity > 0)

    def loads(self, columns: Columns, flow_bytes: Floats) -> Floats:
        carried = flow_bytes[columns.entry_column] * columns.entry_share
        loads = sum_by(columns.entry_resource, carried, len(self.capacity))
        if (pools := self.pools) and (pooled := loads[pools.first :]).any():
            spilled = np.repeat(pooled * pools.share, pools.members.shape[1])
            loads += sum_by(pools.members.ravel(), spilled, len(loads))
        return loads

    def costs(self, columns: Columns, weights: Floats) -> Floats:
        if pools := self.pools:
            weights = np.append(weights[: pools.first], weights[pools.members].sum(axis=1) * pools.share)
        return sum_by(
            columns.entry_column, weights[columns.entry_resource] * columns.entry_share, len(columns)
        )

    def usage(self, columns: Columns) -> tuple[Ints, "csr_array[np.float64]", "csr_array[np.float64]"]:
        """The resources that the columns touch, and two matrices whose product is [column, touched]."""
        from scipy.sparse import csr_array

        listed, at = renumber(columns.entry_resource)
        row, real, share = np.arange(len(listed)), listed, np.ones(len(listed))
        if pools := self.pools:
            plain = np.searchsorted(listed, pools.first)
            members = pools.members[listed[plain:] - pools.first]
            row = np.append(row[:plain], np.repeat(row[plain:], members.shape[1]))
            real, share = np.append(listed[:plain], members), np.where(row < plain, 1.0, pools.share)
        touched, position = renumber(real)
        return (
            touched,
            csr_array((columns.entry_share, (columns.entry_column, at)), shape=(len(columns), len(listed))),
            csr_array((share, (row, position)), shape=(len(listed), len(touched))),
        )

    def busy_s(self, columns: Columns, flow_bytes: Floats) -> Floats:
        """How long each resource works."""
        return (self.base_bytes + self.loads(columns, flow_bytes)) * self.seconds_per_byte

    def cheapest(self, weights: Floats, commodities: Ints, tie_break: Floats | float = 1.0) -> Priced:
        """Price under `weights`, with a trace of `tie_break` so that free detours are not taken."""
        trace = 1e-11 * (weights.max(initial=0) or 1.0)
        return self.price(np.where(self.capacity > 0, weights + trace * tie_break, np.inf), commodities)

    def bound(self, weights: Floats, commodities: Ints, cost: Floats) -> "Bound":
        """Weak duality. Leaving a commodity out only lowers the bound."""
        # The traces of `cheapest` are in `cost`; take out more than they can add.
        cost = np.maximum(cost - 1e-9 * weights.max(initial=0), 0)
        work = weights @ self.base_bytes + self.commodity_bytes[commodities] @ cost
        return Bound(float(work / (weights @ self.capacity)) if weights.any() else 0.0, weights)


@dataclass(frozen=True, eq=False)
class Bound:
    time_s: float
    weights: Floats

    def __or__(self, other: "Bound") -> "Bound":
        """The stronger of the two."""
        return other if other.time_s > self.time_s else self

    def proves(self, time_s: float, gap: float) -> bool:
        return time_s <= self.time_s * (1 + max(gap, 100 * EXACT))


@dataclass(frozen=True, kw_only=True, eq=False)
class Flow:
    columns: Columns
    bytes: Floats
    bound: Bound
    method: str
