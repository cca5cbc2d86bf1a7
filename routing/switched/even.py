"""A quick flow for when NICs are the limit: share the bytes of each two domains evenly over the rails.

With HB ports left out, rails with equal capacities are interchangeable. So a small LP over kinds of rail
balances the NICs exactly, even round an empty slot or a failed NIC, where a local method would have to pass
the imbalance from domain to domain.
"""

import numpy as np

from routing.hashing import mix, mix_amounts
from routing.solvers.exact import solve_restricted
from routing.solvers.problem import Capacities, Columns
from routing.switched.resources import Resources
from traffic.arrays import Floats, Ints, renumber, sum_by

_MAX_PIECES = 1_000_000
_MAX_VARIABLES = 20_000


def even_split(resources: Resources, time_s: float, deadline_s: float) -> tuple[Columns, Floats] | None:
    """Columns and their bytes, or None where this does not apply. `time_s` is a lower bound."""
    folded, size = resources.folded, resources.folded.hb_size
    demands, classes = folded.demands, len(folded.class_size)
    pairs, pair = renumber(demands.src // size * classes + demands.dst // size)
    if len(pairs) * size > _MAX_PIECES:
        return None
    pair_bytes = sum_by(pair, demands.bytes)
    share = _shares(resources, *np.divmod(pairs, classes), pair_bytes, time_s, deadline_s)
    if share is None:
        return None

    # Lay each pair's demands and its rails' shares along one line each, and cut where either changes.
    order = np.argsort(pair, kind="stable")
    demand_ends = np.cumsum(demands.bytes[order] / pair_bytes[pair[order]])
    rail_ends = np.cumsum(share.ravel())
    cuts = np.union1d(demand_ends, rail_ends)
    length = np.diff(cuts, prepend=0)
    middle, length = (cuts - length / 2)[length > 1e-9], length[length > 1e-9]
    demand = order[np.searchsorted(demand_ends, middle).clip(max=len(order) - 1)]
    slot = np.searchsorted(rail_ends, middle) % size
    start, end = (cell[demand] // size * size + slot for cell in (demands.src, demands.dst))
    covered = sum_by(demand, length, demands.count)
    if not (covered.all() and resources.usable(start, end).all()):
        return None
    return resources.columns(demand, np.column_stack([start, end])), demands.bytes[demand] * length / covered[
        demand
    ]


def _shares(
    resources: Resources, sender: Ints, receiver: Ints, pair_bytes: Floats, time_s: float, deadline_s: float
) -> Floats | None:
    """The share of each pair of classes' bytes that each slot carries."""
    size = resources.folded.hb_size
    nic = resources.folded.nic_bytes_per_s.reshape(-1, size)
    signature = (mix_amounts(nic, 1) * mix(np.arange(len(nic)), 2)[:, None]).sum(axis=0)
    _, model, kind, slots = np.unique(signature, return_index=True, return_inverse=True, return_counts=True)
    if len(model) == 1:
        return np.full((len(sender), size), 1 / size)
    if len(sender) * len(model) > _MAX_VARIABLES:
        return None
    capacity = nic[:, model] * slots
    pair, via = np.nonzero(capacity[sender] * capacity[receiver])
    if len(np.unique(pair)) < len(sender):
        return None
    columns = Columns(
        commodity=pair,
        route=via[:, None],
        relayed=np.zeros(len(pair)),
        hops=np.zeros(len(pair)),
        entry_column=np.tile(np.arange(len(pair)), 2),
        entry_resource=np.append(sender[pair], len(nic) + receiver[pair]) * len(model) + np.tile(via, 2),
        entry_share=np.ones(2 * len(pair)),
    )
    ports = Capacities(
        capacity=np.tile(capacity.ravel(), 2),
        base_bytes=np.zeros(2 * capacity.size),
        commodity_bytes=pair_bytes,
    )
    if not (solved := solve_restricted(ports, columns, time_s, deadline_s, least_relay=False)):
        return None
    by_kind = np.zeros((len(sender), len(model)))
    by_kind[pair, via] = solved[0] / pair_bytes[pair]
    shares: Floats = (by_kind / slots)[:, kind]
    return shares
