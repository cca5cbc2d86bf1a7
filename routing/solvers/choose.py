"""The one entry point: a bound check, then the exact LP or the first-order method."""

import time
from dataclasses import replace

import numpy as np

from routing.options import RouteOptions
from routing.solvers import exact, first_order
from routing.solvers.problem import EXACT, Bound, Columns, Flow, Problem

# HiGHS is as quick as the first-order method up to about this many commodities, and exact.
LP_COMMODITIES = 600
# The first-order method is not the tool for gaps below this.
FIRST_ORDER_GAP = 1e-4


def optimise(problem: Problem, least_relay: Columns, cut: Bound, options: RouteOptions) -> Flow:
    """Improve on `least_relay`, which has one column a commodity, until `cut` or a better bound proves it."""
    deadline_s = time.process_time() + options.time_limit_s
    everyone = np.arange(len(problem.commodity_bytes))
    flow_bytes = problem.commodity_bytes[least_relay.commodity]
    flow = Flow(columns=least_relay, bytes=flow_bytes, bound=cut, method="bound check")
    busy_s = problem.busy_s(least_relay, flow_bytes)
    small = len(everyone) <= LP_COMMODITIES
    gap = 0.0 if small else options.gap
    if cut.proves(busy_s.max(), gap):
        return flow

    # The busiest resources often form a cut, such as a thin spine or the long axis of a torus.
    weights = (busy_s >= busy_s.max() * (1 - EXACT)).astype(float)
    crossing = np.unique(least_relay.commodity[least_relay.costs(weights) > 0])
    flow = replace(flow, bound=cut | problem.bound(weights, crossing, problem.cheapest(weights, crossing)[0]))
    if flow.bound.proves(busy_s.max(), gap):
        return flow

    if not small:
        flow = first_order.solve(problem, flow, max(gap, FIRST_ORDER_GAP), deadline_s)
        if flow.bound.proves(problem.busy_s(flow.columns, flow.bytes).max(), gap):
            return flow
    elif more := problem.suggest(everyone, flow.bound.time_s):
        flow = replace(flow, columns=flow.columns + more, bytes=np.append(flow.bytes, np.zeros(len(more))))
    return exact.solve(problem, flow, options.gap, deadline_s)
