"""`railnet plan`: the fastest layouts that fit."""

from dataclasses import dataclass
from typing import Any

from railnet.commands.estimate import EstimateResult
from railnet.commands.fabric import describe_cluster
from railnet.design import jobs
from railnet.design.design import best_designs
from railnet.design.machine import one_machine
from railnet.options.study import Study
from railnet.result import Result
from railnet.text import percent, sections, table
from traffic.errors import InputError
from traffic.units import format_bytes, format_seconds

_MAX_TOP = 100
_SHOWN = (*jobs.LAYOUT_KEYS, "order")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PlanResult(Result):
    command = "plan"
    entries: tuple[EstimateResult, ...]
    count: int

    def answer(self) -> dict[str, Any]:
        return {"evaluated": self.count, "plans": list(self.entries)}

    def resolved(self) -> dict[str, Any]:
        best = self.entries[0]
        chosen = best.design.estimate.layout
        return {name: value for name, value in best.resolved().items() if name not in chosen}

    def notes(self) -> tuple[str, ...]:
        return self.entries[0].notes()

    def __str__(self) -> str:
        rows = [
            (
                *(estimate.layout[name] for name in _SHOWN),
                format_seconds(estimate.iteration_s),
                percent(estimate.mfu),
                format_bytes(estimate.memory_bytes),
                "runs" if entry.readiness.runs else "no",
            )
            for entry in self.entries
            for estimate in [entry.design.estimate]
        ]
        best = self.entries[0]
        return sections(
            f"{describe_cluster(best.machine)}, on {best.machine.label}\n{best.describe_jobs()}",
            table(
                (
                    *(name.replace("micro_batch", "mb") for name in _SHOWN),
                    "Iteration",
                    "MFU",
                    "Memory",
                    "NCCL",
                ),
                rows,
                0,
            ),
            f"{self.count:,} layouts that fit were timed, or ruled out by a bound on their time.",
            best.describe_accuracy(),
        )


def run(study: Study) -> PlanResult:
    top = study.get("top")
    if not 1 <= top <= _MAX_TOP:
        raise InputError(f"top is {top}, but it must be from 1 to {_MAX_TOP}. Try 5.")
    machine = one_machine(study)
    (name, job), *others = jobs.job_studies(machine).items()
    if others or jobs.kind_of(job) != "llm-training":
        raise InputError(
            "plan lays out one llm-training job, but this study has another kind or several. Use estimate."
        )
    designs, count = best_designs(machine, name, job, top)
    entries = (EstimateResult(study=study, machine=each.machine, design=each) for each in designs)
    return PlanResult(study=study, entries=tuple(entries), count=count)
