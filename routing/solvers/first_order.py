"""A first-order method for large irregular problems.

Aim at a time just above the best lower bound, and minimise the squared overrun of that target by projected
gradient steps. If the overrun vanishes, the flow is within the gap. If it does not, the overruns are dual
weights that raise the bound, and the target with it. Only commodities that touch an overrun resource ever
move, which keeps both the work and the relaying small.
"""

import time

import numpy as np

from routing.solvers.problem import Columns, Flow, Problem
from traffic.arrays import Floats, Ints, renumber, sum_by

_AIM = 0.3  # the target lies this share of the gap above the bound
_STEPS = (12, 200)  # gradient steps between two pricings: at first, and at most
_STALLED_ROUNDS = 30


def solve(problem: Problem, start: Flow, gap: float, deadline_s: float) -> Flow:
    resources, bound = len(problem.capacity), start.bound
    random = np.random.default_rng(0)
    # `resting` holds one column for each commodity that has never had to move.
    resting, moving = start.columns, start.columns.where(np.zeros(len(start.columns), dtype=bool))
    flow_bytes = np.empty(0)
    moved = np.zeros(len(problem.commodity_bytes), dtype=bool)
    fixed_bytes = problem.base_bytes + resting.loads(start.bytes, resources)
    busy_s = fixed_bytes * problem.seconds_per_byte
    best = (float(busy_s.max()), moving, flow_bytes, moved.copy())
    steps, stalled, last_gap = float(_STEPS[0]), 0, np.inf

    while not bound.proves(best[0], gap) and stalled < _STALLED_ROUNDS and time.process_time() < deadline_s:
        overrun_s = np.maximum(busy_s - bound.time_s * (1 + _AIM * gap), 0)
        joins = (resting.costs(overrun_s) > 0) & ~moved[resting.commodity]
        if joins.any():
            joined = resting.where(joins)
            moved[joined.commodity] = True
            fixed_bytes = fixed_bytes - joined.loads(start.bytes[joins], resources)
            moving, flow_bytes = moving + joined, np.append(flow_bytes, start.bytes[joins])
            if suggested := problem.suggest(joined.commodity, bound.time_s):
                moving, flow_bytes = moving + suggested, np.append(flow_bytes, np.zeros(len(suggested)))

        if last_gap < np.inf:  # the first overruns are too crude to be worth pricing
            costs = moving.costs(overrun_s)
            paid = np.full(len(moved), np.inf)
            np.minimum.at(paid, moving.commodity, costs)
            paying = np.flatnonzero(moved & (paid > 0))
            # Idle resources win ties, and noise keeps commodities from all taking the same one.
            tie_break = 1 + (busy_s / best[0]).clip(max=1) + random.random(resources)
            cost, build = problem.cheapest(overrun_s, paying, tie_break)
            bound |= problem.bound(overrun_s, paying, cost)
            if bound.proves(best[0], gap):
                break
            keep = (flow_bytes > 0) | (costs <= paid[moving.commodity])
            new = build(cost < paid[paying] * (1 - 1e-6))
            moving, flow_bytes = moving.where(keep) + new, np.append(flow_bytes[keep], np.zeros(len(new)))

        target_s, enough_s = bound.time_s * (1 + _AIM * gap), bound.time_s * (1 + gap)
        flow_bytes = _descend(problem, moving, flow_bytes, fixed_bytes, target_s, enough_s, int(steps))
        busy_s = (fixed_bytes + moving.loads(flow_bytes, resources)) * problem.seconds_per_byte
        if busy_s.max() < best[0]:
            best = (float(busy_s.max()), moving, flow_bytes, moved.copy())
        now_gap = best[0] / bound.time_s - 1
        if now_gap > 0.7 * last_gap:
            steps = min(steps * 1.3, _STEPS[1])
        stalled = stalled + 1 if now_gap > 0.995 * last_gap else 0
        last_gap = now_gap

    _, moving, flow_bytes, moved = best
    rests = ~moved[resting.commodity]
    return Flow(
        columns=resting.where(rests) + moving,
        bytes=np.append(start.bytes[rests], flow_bytes),
        bound=bound,
        method="first-order",
    )


def _descend(
    problem: Problem,
    columns: Columns,
    flow_bytes: Floats,
    fixed_bytes: Floats,
    target_s: float,
    enough_s: float,
    steps: int,
) -> Floats:
    """Accelerated projected gradient on sum(capacity x overrun^2) / 2, with a step size found by trial."""
    if not len(columns):
        return flow_bytes
    usage = columns.usage(len(problem.capacity))
    spread = usage.T
    per_byte, capacity = problem.seconds_per_byte, problem.capacity
    slack_s = fixed_bytes * per_byte - target_s
    present, owner = renumber(columns.commodity)
    size = problem.commodity_bytes[present]
    scale = size[owner]  # a commodity moves in proportion to its size

    def overrun(moved_s: Floats) -> tuple[Floats, float]:
        over_s = np.maximum(moved_s + slack_s, 0)
        return over_s, float((over_s * over_s) @ capacity) / 2

    here, here_s = flow_bytes, (spread @ flow_bytes) * per_byte
    ahead, ahead_s, value = here, here_s, overrun(here_s)[1]
    step, momentum = 0.5 / target_s, 0
    for _ in range(steps):
        over_s, ahead_value = overrun(ahead_s)
        gradient = usage @ over_s
        pull = scale * gradient
        while True:
            there = _project(ahead - step * pull, owner, size)
            there_s = (spread @ there) * per_byte
            over_s, there_value = overrun(there_s)
            change = there - ahead
            allowed = ahead_value + gradient @ change + (change / scale) @ change / (2 * step)
            if there_value <= allowed * (1 + 1e-9) or step * target_s < 1e-9:
                break
            step /= 2
        if over_s.max() <= (enough_s - target_s) * 0.999:
            return there
        momentum = 0 if there_value > value else momentum + 1
        push = momentum / (momentum + 3)
        ahead, ahead_s = there + push * (there - here), there_s + push * (there_s - here_s)
        here, here_s, value = there, there_s, there_value
        step *= 1.1
    return here


def _project(point: Floats, owner: Ints, size: Floats) -> Floats:
    """The nearest flow that is not negative and carries each commodity whole (Michelot's method)."""
    level = (sum_by(owner, point) - size) / np.bincount(owner)
    for _ in range(2):
        above = point > level[owner]
        level = (sum_by(owner, point * above) - size) / sum_by(owner, above.astype(float))
    kept = np.maximum(point - level[owner], 0)
    # Two passes settle nearly every commodity; scaling makes the rest feasible.
    feasible: Floats = kept * (size / sum_by(owner, kept))[owner]
    return feasible
