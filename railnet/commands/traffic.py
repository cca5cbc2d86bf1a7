"""`railnet traffic`: who sends how much to whom."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from railnet.commands.fabric import describe_cluster
from railnet.design.jobs import in_effect
from railnet.design.sources import Source, source
from railnet.options.study import Study
from railnet.options.values import spelled_all
from railnet.result import Result
from railnet.text import paragraph, percent, sections, table
from routing.router import route
from traffic.matrix import TrafficMatrix
from traffic.statistics import Summary, summarise
from traffic.units import format_bytes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SourceResult(Result):
    """A result about one matrix on one machine."""

    source: Source

    @property
    def matrix(self) -> TrafficMatrix:
        return self.source.matrix

    def resolved(self) -> dict[str, Any]:
        machine, design = self.source.machine, self.source.design
        return {"fabric": machine.study.fabric, **machine.resolved(), **(design.inputs if design else {})}

    def notes(self) -> tuple[str, ...]:
        return (*self.source.notes, *self.source.machine.fabric.warnings)

    def describe(self) -> str:
        machine, design = self.source.machine, self.source.design
        job = in_effect(design.inputs) if design else {}
        listed = spelled_all(job)
        return f"{describe_cluster(machine)}, on {machine.label}" + (
            f"\n{paragraph(listed, 'Job: ')}" if job else ""
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrafficResult(SourceResult):
    command = "traffic"

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.matrix, self.source.machine.fabric.cluster)

    def answer(self) -> dict[str, Any]:
        return self.summary.to_dict()

    def __str__(self) -> str:
        summary, total = self.summary, self.summary.bytes_total or 1.0
        heavy = summary.pairs_carrying(0.9)

        def shares(title: str, sizes: dict[str, float]) -> str:
            return table(
                (title, "Bytes", "Share"),
                [(name, format_bytes(size), percent(size / total, 2)) for name, size in sizes.items()],
            )

        return sections(
            self.describe(),
            paragraph(
                f"{format_bytes(summary.bytes_total)} pass between {summary.pairs_active:,} of {summary.pairs_total:,} "
                f"ordered pairs, so {percent(summary.idle_share, 3)} are idle. {heavy:,} pairs "
                f"({percent(heavy / (summary.pairs_total or 1), 3)}) carry 90% of the bytes."
            ),
            shares("Kind", summary.bytes_by_kind),
            shares("Place", summary.bytes_by_place),
        )


def run(study: Study) -> TrafficResult:
    found = source(study)
    if study.out:
        written = found.matrix
        if Path(study.out).suffix.lower() == ".cm":  # htsim has no HB domains, so it gets what the NICs send
            flows = route(found.machine.network, found.matrix, found.machine.routing).network_flows()
            written = TrafficMatrix(written.gpus, (flows,))
        written.write(study.out)
    return TrafficResult(study=study, source=found)
