"""`railnet route`: how long a matrix takes on a fabric."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from railnet.commands.traffic import SourceResult
from railnet.design.loads import Loads, loads
from railnet.design.sources import source
from railnet.options.study import Study
from railnet.text import percent, sections, table
from routing.router import Routed, route
from routing.solution import Paths
from traffic.output import write_csv
from traffic.units import format_bytes, format_seconds


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RouteResult(SourceResult):
    command = "route"
    routed: Routed

    @cached_property
    def loads(self) -> Loads:
        return loads(self.source.machine, [self.routed] if self.routed.time_s else [])

    def answer(self) -> dict[str, Any]:
        routed = self.routed
        return {
            "time_s": routed.time_s,
            "lower_bound_s": routed.lower_bound_s,
            "gap": routed.gap,
            "stopped_early": routed.stopped_early,
            "method": routed.method,
            "bytes_total": self.matrix.bytes_total,
            "relayed_bytes": routed.relayed_bytes,
            "bottleneck": routed.bottleneck,
        }

    def notes(self) -> tuple[str, ...]:
        early = (
            f"the solve stopped early at a gap of {self.routed.gap:.2%}: this time is feasible, but not proven "
            "optimal. Raise time_limit or gap."
        )
        return (*super().notes(), *[early] * self.routed.stopped_early)

    def __str__(self) -> str:
        routed, total = self.routed, self.matrix.bytes_total
        rows = {
            "Time": format_seconds(routed.time_s),
            "Lower bound": format_seconds(routed.lower_bound_s),
            "Gap": percent(routed.gap, 3) + " (stopped early)" * routed.stopped_early,
            "Method": routed.method,
            "Bytes": format_bytes(total),
            "Relayed": f"{format_bytes(routed.relayed_bytes)} ({percent(routed.relayed_bytes / (total or 1))})",
            "Bottleneck": routed.bottleneck,
        } | {f"Peak load, {tier}": percent(load, 0) for tier, load in self.loads.peak_by_tier.items()}
        return sections(self.describe(), table(("Policy", self.source.machine.routing.policy), rows.items()))


def _write_paths(file: str, paths: Paths) -> None:
    merged: dict[tuple[int, ...], float] = defaultdict(float)
    for at, size in enumerate(paths.bytes.tolist()):
        merged[tuple(paths.visited(at))] += size
    ordered = sorted(merged, key=lambda via: (via[0], via[-1], via))
    write_csv(
        file,
        ("src", "dst", "bytes", "via"),
        ((via[0], via[-1], merged[via], " ".join(map(str, via))) for via in ordered),
    )


def run(study: Study) -> RouteResult:
    found = source(study)
    routed = route(found.machine.network, found.matrix, found.machine.routing)
    if study.paths:
        _write_paths(study.paths, routed.paths())
    return RouteResult(study=study, source=found, routed=routed)
