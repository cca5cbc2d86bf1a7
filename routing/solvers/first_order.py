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
_QUICK = 0.7
_PATIENCE = 1
_EVEN = 0.5
_FIRST_STEP, _GROWTH, _DRAG = 2.0, 1.1, 2


def solve(problem: Problem, start: Flow, busy_s: Floats, gap: float, deadline_s: float) -> tuple[Flow, float]:
    """The best flow found, and its time. `start` has one column a commodity, and keeps resources `busy_s`."""
    bound, resting = start.bound, start.columns
    random = np.random.default_rng(0)
    moved = np.zeros(len(problem.commodity_bytes), dtype=bool)
    idle_rounds = np.zeros(len(moved), dtype=np.int64)
    moving, flow_bytes = resting.where(moved), np.empty(0)
    best = (float(busy_s.max()), moving, flow_bytes, moved.copy())
    steps, stalled, last_gap, worth_pricing = float(_STEPS[0]), 0, np.inf, False

    while not bound.proves(best[0], gap) and stalled < _STALLED_ROUNDS and time.process_time() < deadline_s:
        overrun_s = np.maximum(busy_s - bound.time_s * (1 + _AIM * gap), 0)
        # An even split touches every rail of a domain, and lightly: it moves only once nothing else helps.
        hot = problem.costs(resting, overrun_s) > 0 if worth_pricing else resting.touches(overrun_s > 0)
        joins = hot & ~moved[resting.commodity]
        if joins.any():
            joined = resting.where(joins)
            moved[joined.commodity] = True
            moving, flow_bytes = moving + joined, np.append(flow_bytes, start.bytes[joins])
            if suggested := problem.suggest(joined.commodity, bound.time_s, True):
                moving, flow_bytes = moving + suggested, np.append(flow_bytes, np.zeros(len(suggested)))

        costs = problem.costs(moving, overrun_s)
        paid = np.full(len(moved), np.inf)
        np.minimum.at(paid, moving.commodity, costs)
        idle_rounds += 1
        idle_rounds[moving.commodity[(costs > 0) & (flow_bytes > 0)]] = 0
        if worth_pricing:
            paying = np.flatnonzero(moved & (paid > 0))
            # Idle resources win ties, and noise keeps commodities from all taking the same one.
            tie_break = 1 + (busy_s / best[0]).clip(max=1) + random.random(len(busy_s))
            cost, build = problem.cheapest(overrun_s, paying, tie_break)
            bound |= problem.bound(overrun_s, paying, cost)
            if bound.proves(best[0], gap):
                break
            keep = (flow_bytes > 0) | (costs <= paid[moving.commodity])
            new = build(cost < paid[paying] * (1 - 1e-6))
            moving, flow_bytes = moving.where(keep) + new, np.append(flow_bytes[keep], np.zeros(len(new)))

        target_s, enough_s = bound.time_s * (1 + _AIM * gap), bound.time_s * (1 + gap)
        active = idle_rounds[moving.commodity] <= (_PATIENCE if worth_pricing else 0)
        flow_bytes = flow_bytes.copy()
        flow_bytes[active], busy_s = _descend(
            problem, moving.where(active), flow_bytes[active], busy_s, target_s, enough_s, int(steps)
        )
        if busy_s.max() < best[0]:
            best = (float(busy_s.max()), moving, flow_bytes, moved.copy())
        now_gap = best[0] / bound.time_s - 1
        # While the columns at hand close the gap quickly, there is no need to look for more.
        worth_pricing = now_gap > _QUICK * last_gap
        if now_gap > 0.7 * last_gap:
            steps = min(steps * 1.3, _STEPS[1])
        stalled = stalled + 1 if now_gap > 0.995 * last_gap else 0
        last_gap = now_gap

    time_s, moving, flow_bytes, moved = best
    rests = ~moved[resting.commodity]
    columns, flow_bytes = resting.where(rests) + moving, np.append(start.bytes[rests], flow_bytes)
    return Flow(columns=columns, bytes=flow_bytes, bound=bound, method="first-order"), time_s


def _descend(
    problem: Problem,
    columns: Columns,
    flow_bytes: Floats,
    busy_s: Floats,
    target_s: float,
    enough_s: float,
    steps: int,
) -> tuple[Floats, Floats]:
    """Accelerated projected gradient on sum(capacity x overrun^2) / 2, with a step size found by trial."""
    if not len(columns):
        return flow_bytes, busy_s
    touched, listed, spilled = problem.usage(columns)
    listed_t, spilled_t = listed.T, spilled.T
    per_byte, capacity = problem.seconds_per_byte[touched], problem.capacity[touched]
    present, owner = renumber(columns.commodity)
    size, choices = problem.commodity_bytes[present], np.bincount(owner)
    scale = (size * (size.mean() / size) ** _EVEN)[owner]

    def work_s(flow: Floats) -> Floats:
        return (spilled_t @ (listed_t @ flow)) * per_byte

    def overrun(moved_s: Floats) -> tuple[Floats, float]:
        over_s = np.maximum(moved_s + slack_s, 0)
        return over_s, float((over_s * over_s) @ capacity) / 2

    here, here_s = flow_bytes, work_s(flow_bytes)
    slack_s = busy_s[touched] - here_s - target_s
    ahead, ahead_s, value = here, here_s, overrun(here_s)[1]
    step, momentum = _FIRST_STEP / target_s, 0
    for _ in range(steps):
        over_s, ahead_value = overrun(ahead_s)
        gradient = listed @ (spilled @ over_s)
        pull = scale * gradient
        while True:
            there = _project(ahead - step * pull, owner, size, choices)
            there_s = work_s(there)
            over_s, there_value = overrun(there_s)
            change = there - ahead
            allowed = ahead_value + gradient @ change + (change / scale) @ change / (2 * step)
            if there_value <= allowed * (1 + 1e-9) or step * target_s < 1e-9:
                break
            step /= 2
        momentum = 0 if there_value > value else momentum + 1
        push = momentum / (momentum + _DRAG)
        ahead, ahead_s = there + push * (there - here), there_s + push * (there_s - here_s)
        here, here_s, value = there, there_s, there_value
        if over_s.max() <= (enough_s - target_s) * 0.999:
            break
        step *= _GROWTH
    busy_s = busy_s.copy()
    busy_s[touched] = here_s + slack_s + target_s
    return here, busy_s


def _project(point: Floats, owner: Ints, size: Floats, choices: Ints) -> Floats:
    """The nearest flow that is not negative and carries each commodity whole (Michelot's method)."""
    level = (sum_by(owner, point) - size) / choices
    for _ in range(2):
        above = point > level[owner]
        level = (sum_by(owner, point * above) - size) / sum_by(owner, above.astype(float))
    kept = np.maximum(point - level[owner], 0)
    # Two passes settle nearly every commodity; scaling makes the rest feasible.
    feasible: Floats = kept * (size / sum_by(owner, kept))[owner]
    return feasible
