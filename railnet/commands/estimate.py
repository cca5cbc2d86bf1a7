"""`railnet estimate`: one job on one fabric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from railnet.commands.fabric import FabricResult, describe_cluster
from railnet.design.design import Design, design
from railnet.design.jobs import LAYOUT_KEYS, in_effect
from railnet.design.loads import Loads, loads, routed_phases
from railnet.design.machine import one_machine
from railnet.design.readiness import Nccl, readiness
from railnet.options.study import Study
from railnet.options.values import spelled_all
from railnet.text import paragraph, percent, sections, table
from routing.solution import Routed
from traffic.units import format_bytes, format_seconds


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EstimateResult(FabricResult):
    command = "estimate"
    design: Design

    @cached_property
    def readiness(self) -> Nccl:
        return readiness(self.design)

    @cached_property
    def routed(self) -> dict[str, Routed]:
        """Each phase on the network at nominal rates."""
        return routed_phases(self.design)

    @cached_property
    def loads(self) -> Loads:
        return loads(self.machine, list(self.routed.values()))

    def answer(self) -> dict[str, Any]:
        timed = self.design.jobs
        jobs = [{"name": job.name, "alone_s": job.alone_s, **job.estimate.to_dict()} for job in timed]
        return {
            **super().answer(),
            **self.design.estimate.to_dict(),
            "usd_per_million_tokens": self.design.usd_per_million_tokens(),
            "nccl": self.readiness.to_dict(),
            **self.loads.to_dict(),
            **({"jobs": jobs} if len(jobs) > 1 else {}),
        }

    def resolved(self) -> dict[str, Any]:
        return {**super().resolved(), **self.design.inputs}

    def notes(self) -> tuple[str, ...]:
        return (*super().notes(), *self.design.warnings)

    def job_rows(self) -> dict[str, str]:
        estimate, stock, jobs = self.design.estimate, self.readiness, self.design.jobs
        rows = {}
        for job in jobs:
            label = "Iteration time" if len(jobs) == 1 else f"Iteration time, {job.name}"
            rows[label] = format_seconds(job.estimate.iteration_s)
            if len(jobs) > 1:
                rows[f"  {job.name} alone"] = format_seconds(job.alone_s)
        in_nccl = "-" if stock.iteration_s is None else format_seconds(stock.iteration_s)
        rows["  under stock NCCL (pxn)" if len(jobs) == 1 else f"  {jobs[0].name} under stock NCCL"] = (
            in_nccl if stock.runs else "does not run"
        )
        if len(jobs) == 1:
            if estimate.tokens_per_s:
                rows["Tokens/s"] = f"{estimate.tokens_per_s:,.0f}"
            rows["MFU"] = percent(estimate.mfu)
            rows["Memory a GPU"] = format_bytes(estimate.memory_bytes) + (
                "" if estimate.fits else " (too much)"
            )
            if usd := self.design.usd_per_million_tokens():
                rows["$ per million tokens"] = f"{usd:,.4g}"
        rows |= {f"Peak load, {tier}": percent(load, 0) for tier, load in self.loads.peak_by_tier.items()}
        if self.machine.fabric.tiers:
            rows["Links that could go"] = percent(self.loads.removable_link_share, 0)
        return rows

    def describe_jobs(self) -> str:
        lines = []
        for job in self.design.jobs:
            given = in_effect(job.estimate.inputs)
            name = f"{job.name}: " if len(self.design.jobs) > 1 else ""
            layout = {key: given.pop(key) for key in LAYOUT_KEYS if key in given}
            lines.append(paragraph(name + spelled_all(given), "Job:    "))
            if layout:
                chosen = " (chosen by search)" if self.design.searched else ""
                lines.append(paragraph(spelled_all(layout) + chosen, "Layout: "))
        return "\n".join(lines)

    def describe_nccl(self, label: str) -> str:
        stock = self.readiness
        if not stock.runs:
            lines = [paragraph(f"Stock NCCL does not run this on {label}. {stock.note}")]
            lines += [paragraph(problem, "  - ") for problem in stock.problems]
            return "\n".join(lines + [paragraph(remedy, "  It runs with: ") for remedy in stock.remedies])
        if not stock.settings:
            return ""
        head = paragraph(f"Stock NCCL runs this on {label} with these settings. {stock.note}")
        return "\n".join([head, *(paragraph(setting, "  ") for setting in stock.settings)])

    def describe_accuracy(self) -> str:
        band = self.design.estimate.error_band
        times = f"Times are good to about {percent(band, 0)} in nine cases of ten. " if band else ""
        assumed = (
            "are assumptions"
            if any(line.assumed for line in self.machine.bill.lines)
            else "are the catalog's"
        )
        return paragraph(
            f"Policy: {self.machine.routing.policy}. {times}Prices ({self.machine.bill.prices}) {assumed}."
        )

    def __str__(self) -> str:
        estimate = self.design.estimate
        causes = [
            (cause, format_seconds(time_s), percent(time_s / estimate.iteration_s))
            for cause, time_s in estimate.breakdown_s.items()
            if time_s
        ]
        return sections(
            f"{describe_cluster(self.machine)}\n{self.describe_jobs()}",
            table(("", self.machine.label), (self.fabric_rows() | self.job_rows()).items()),
            table(("Exposed time", "", "Share"), causes),
            self.describe_nccl(self.machine.label),
            self.describe_accuracy(),
        )


def run(study: Study) -> EstimateResult:
    found = design(one_machine(study))
    _ = found.jobs  # a failure belongs to the call, not to the first look at its result
    return EstimateResult(study=study, machine=found.machine, design=found)
