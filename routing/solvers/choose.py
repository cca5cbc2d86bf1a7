"""The one entry point: a bound check, then the exact LP or the first-order method."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from routing.options import RouteOptions
from routing.solvers import exact, first_order
from routing.solvers.problem import EXACT, Bound, Columns, Flow, Problem
from traffic.arrays import Floats

# HiGHS is as quick as the first-order method up to about this many commodities, and exact.
LP_COMMODITIES = 600
# The first-order method is not the tool for gaps below this.
FIRST_ORDER_GAP = 1e-4


def optimise(
    problem: Problem,
    least_relay: Columns,
    cut: Bound,
    options: RouteOptions,
    even_split: Callable[[Floats], Columns] | None = None,
) -> Flow:
    """Improve on `least_relay`, which has one column a commodity, until `cut` or a better bound proves it.

    `even_split` gives a rival start, from the seconds by which the first one overruns each resource.
    """
    deadline_s = time.process_time() + options.time_limit_s
    small = len(problem.commodity_bytes) <= LP_COMMODITIES
    gap = 0.0 if small else options.gap
    start, bound = least_relay, cut
    busy_s = problem.busy_s(start, problem.commodity_bytes[start.commodity])
    if even_split and not small and not cut.proves(busy_s.max(), gap):
        rival = even_split(np.maximum(busy_s - cut.time_s, 0))
        rival_s = problem.busy_s(rival, problem.commodity_bytes[rival.commodity])
        rival_overrun, overrun = (
            np.maximum(each - cut.time_s, 0) ** 2 @ problem.capacity for each in (rival_s, busy_s)
        )
        if rival_overrun < overrun / 2:
            start, busy_s = rival, rival_s

    # Many equally busy resources often form a cut, such as a thin spine or the long axis of a torus.
    weights = (busy_s >= busy_s.max() * (1 - EXACT)).astype(float)
    if not cut.proves(busy_s.max(), gap) and (small or weights.sum() > 1):
        crossing = np.unique(start.commodity[problem.costs(start, weights) > 0])
        bound |= problem.bound(weights, crossing, problem.cheapest(weights, crossing)[0])
    flow = Flow(
        columns=start, bytes=problem.commodity_bytes[start.commodity], bound=bound, method="bound check"
    )
    if bound.proves(busy_s.max(), gap):
        return flow

    if not small:
        flow, time_s = first_order.solve(problem, flow, busy_s, max(gap, FIRST_ORDER_GAP), deadline_s)
        if flow.bound.proves(time_s, gap):
            return flow
    elif more := problem.suggest(start.commodity, bound.time_s, False):
        flow = replace(flow, columns=start + more, bytes=np.append(flow.bytes, np.zeros(len(more))))
    return exact.solve(problem, flow, options.gap, deadline_s)
