"""Solve the MILP, try its answer on the real bill and the real estimator, add cuts, and solve again."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from railnet.design.machine import Machine
from railnet.sizing.demands import Demand
from railnet.sizing.milp import Tangent, cheapest_offer
from railnet.sizing.offers import Offer, offer
from railnet.sizing.shapes import Shape
from traffic.arrays import Floats

ROUNDING = 1e-9
_TIE = 1e-6  # costs this close are equal, and then the fabric with no spine wins


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_slowdown: float
    budget_usd: float = np.inf
    power_cap_w: float = np.inf
    max_tiers: float = np.inf

    def allow(self, machine: Machine) -> bool:
        if machine.fabric.tiers > self.max_tiers:
            return False
        return min(self.budget_usd, self.power_cap_w) == np.inf or (
            machine.bill.cost_usd <= self.budget_usd and machine.bill.power_w <= self.power_cap_w
        )

    def met_by(self, slowdown: float) -> bool:
        return slowdown <= self.max_slowdown + ROUNDING


@dataclass(frozen=True, kw_only=True, eq=False)
class Pick:
    shape: Shape
    step: int
    machine: Machine


class Search:
    """Every cut is valid while more uplinks never slow a job, so the answer is then the cheapest."""

    def __init__(self, demands: Sequence[Demand], limits: Limits, show: Callable[[str], None]) -> None:
        self.demands, self.limits = demands, limits
        self.rounds = 0
        self.trials: dict[tuple[Shape, int], tuple[Demand, Floats] | None] = {}
        self._show = show
        self._tangents: list[Tangent] = []
        for demand in demands:
            for stretch in (1.0, 2.0, 8.0):
                self._cut(demand, np.full(len(demand.loads), stretch))

    def cheapest(self, shapes: Iterable[Shape], under_usd: float = np.inf) -> Pick | None:
        offers = {}
        for count, shape in enumerate(shapes, start=1):
            self._show(f"pricing shape {count}")
            if shape.machine.fabric.tiers <= self.limits.max_tiers:
                offers[shape] = offer(shape, 1, self.demands)
        best = None
        while True:
            caps = np.array([min(self.limits.budget_usd, under_usd), self.limits.power_cap_w])
            ranges = {
                each: _last_step(
                    each, np.minimum(caps * (1 + ROUNDING), [under_usd / _handicap(shape), np.inf])
                )
                for shape, each in offers.items()
            }
            open_ = [(each, last) for each, last in ranges.items() if last >= each.first]
            chosen = cheapest_offer(open_, self.demands, self._tangents, self.limits.max_slowdown, caps)
            self.rounds += 1
            self._show(f"round {self.rounds}, {len(open_)} shapes left")
            if chosen is None:
                return best
            picked, step = chosen
            shape = picked.shape
            found, first = self._visit(picked, step, ranges[picked], under_usd / _handicap(shape))
            if found:
                best, under_usd = found, found.machine.bill.cost_usd * _handicap(shape) * (1 - _TIE)
            del offers[shape]
            if first <= ranges[picked]:
                rest = offer(shape, first, self.demands)
                if rest.tiers <= self.limits.max_tiers:
                    offers[shape] = rest

    def miss(self, shape: Shape, step: int) -> tuple[Demand, Floats] | None:
        """The first demand that the fabric slows too much, with its stretches."""
        if (shape, step) not in self.trials:
            machine = shape.at(step)
            self.trials[shape, step] = self._first_miss(each.stretches(machine) for each in self.demands)
        return self.trials[shape, step]

    def least_step(self, shape: Shape, first: int, last: int) -> int:
        """The first of those steps that meets the limit, or the one after `last`."""
        if first > last or self.miss(shape, last):
            return last + 1
        return first + bisect_left(range(first, last), True, key=lambda step: not self.miss(shape, step))

    def _visit(self, picked: Offer, step: int, last: int, under_usd: float) -> tuple[Pick | None, int]:
        """The fabric if it will do, and the first step of its shape that is still open."""
        shape = picked.shape

        def foreseen(step: int) -> tuple[Demand, Floats] | None:
            return self._first_miss(picked.stretches(self.demands, step))

        if missed := foreseen(step):
            self._cut(*missed)
            return None, step + bisect_left(range(step, last + 1), True, key=lambda at: not foreseen(at))
        # Steps that cost the same in the MILP leave it free to skip one.
        step = picked.first + bisect_left(range(picked.first, step), True, key=lambda at: not foreseen(at))
        machine = shape.at(step)
        if machine.bill.cost_usd > under_usd or not self.limits.allow(machine):
            return None, step + 1
        if missed := self.miss(shape, step):
            self._cut(*missed)
            return None, self.least_step(shape, step + 1, last)
        return Pick(shape=shape, step=step, machine=machine), step + 1

    def _first_miss(self, stretches: Iterable[Floats]) -> tuple[Demand, Floats] | None:
        for demand, each in zip(self.demands, stretches, strict=True):
            if not self.limits.met_by(demand.slowdown(each)):
                return demand, each
        return None

    def _cut(self, demand: Demand, stretches: Floats) -> None:
        if len(stretches) and np.isfinite(stretches).all():
            self._tangents.append(Tangent(self.demands.index(demand), *demand.tangent(stretches)))


def _handicap(shape: Shape) -> float:
    return 1 + 2 * _TIE * shape.has_spine


def _last_step(each: Offer, caps: Floats) -> int:
    return bisect_left(range(1, each.shape.steps + 1), True, key=lambda step: any(each.least(step) > caps))
