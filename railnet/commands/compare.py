"""`railnet compare`: one job on several fabrics, against the first."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from railnet.bill import BreakEven, break_even
from railnet.commands.estimate import EstimateResult
from railnet.commands.fabric import describe_cluster
from railnet.design.design import Design, design
from railnet.design.machine import machines
from railnet.design.readiness import Nccl
from railnet.design.verdict import flip_sentence, savings, verdict
from railnet.options.study import Study
from railnet.result import Result
from railnet.text import paragraph, percent, sections, table
from traffic.errors import NoAnswerError


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Compared(EstimateResult):
    baseline: Design

    @cached_property
    def flips(self) -> BreakEven:
        first, second = ((each.bill, each.ownership) for each in (self.baseline.machine, self.machine))
        return break_even(first, second, self.design.slowdown(self.baseline))

    def answer(self) -> dict[str, Any]:
        cost_saving, power_saving = savings(self.machine, self.baseline.machine)
        return {
            **super().answer(),
            "cost_saving": cost_saving,
            "power_saving": power_saving,
            "slowdown": self.design.slowdown(self.baseline),
            "break_even": None if self.design is self.baseline else self.flips.to_dict(),
        }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    command = "compare"
    entries: tuple[Compared, ...]

    @cached_property
    def verdicts(self) -> list[str]:
        """One sentence for each fabric after the first."""
        return [verdict(entry.design, entry.baseline) for entry in self.entries[1:]]

    def answer(self) -> dict[str, Any]:
        return {"verdict": " ".join(self.verdicts), "fabrics": list(self.entries)}

    def resolved(self) -> dict[str, Any]:
        """What all the fabrics have in common. Each one's own inputs are in its entry."""
        first, *others = (entry.resolved() for entry in self.entries)
        common = {
            name: value for name, value in first.items() if all(each.get(name) == value for each in others)
        }
        return common | {"fabric": tuple(entry.machine.label for entry in self.entries)}

    def notes(self) -> tuple[str, ...]:
        sizes = {(entry.machine.gpus, entry.machine.accelerator.name) for entry in self.entries}
        unlike = "the clusters differ in their GPUs, so savings and slowdown are not the network's alone."
        return (unlike,) * (len(sizes) > 1) + tuple(
            note
            if all(note in other.warnings for other in self.entries)
            else f"{entry.machine.label}: {note}"
            for entry in self.entries
            for note in entry.warnings
        )

    def rows(self) -> list[tuple[str, ...]]:
        """The table, with one column for each fabric."""
        groups = [
            [entry.fabric_rows() for entry in self.entries],
            [entry.job_rows() for entry in self.entries],
        ]
        labels = {
            "cost_saving": "Network cost saved",
            "power_saving": "Network power saved",
            "slowdown": "Slowdown",
        }
        if len(self.entries) > 1:
            groups.append(
                [{}]
                + [
                    {label: percent(getattr(entry, key)) for key, label in labels.items()}
                    for entry in self.entries[1:]
                ]
            )
        return [
            (label, *(column.get(label, "-") for column in group))
            for group in groups
            for label in _merged(group)
        ]

    def _describe_nccl(self) -> list[str]:
        """Fabrics of which the same is to be said share a paragraph."""
        alike: dict[Nccl, list[Compared]] = {}
        for entry in self.entries:
            alike.setdefault(replace(entry.readiness, iteration_s=None), []).append(entry)
        return [
            group[0].describe_nccl(" and ".join(entry.machine.label for entry in group))
            for group in alike.values()
        ]

    def __str__(self) -> str:
        heads: dict[str, list[str]] = {}
        for entry in self.entries:
            head = f"{describe_cluster(entry.machine)}\n{entry.describe_jobs()}"
            heads.setdefault(head, []).append(entry.machine.label)
        flips = [flip_sentence(entry.design, entry.baseline, entry.flips) for entry in self.entries[1:]]
        return sections(
            *(
                f"On {', '.join(labels)}:\n{head}" if len(heads) > 1 else head
                for head, labels in heads.items()
            ),
            table(("", *(entry.machine.label for entry in self.entries)), self.rows()),
            *(paragraph(f"Verdict: {text} {flip}") for text, flip in zip(self.verdicts, flips, strict=True)),
            *self._describe_nccl(),
            self.entries[-1].describe_accuracy(),
        )


def _merged(columns: list[dict[str, str]]) -> list[str]:
    """Every column's labels, each after the one that it follows in its own column."""
    labels: list[str] = []
    for column in columns:
        at = 0
        for label in column:
            if label not in labels:
                labels.insert(at, label)
            at = labels.index(label) + 1
    return labels


def run(study: Study) -> Comparison:
    designs = []
    for machine in machines(study, default=("rail-optimized", "rail-only")):
        try:
            designs.append(design(machine))
            _ = designs[-1].jobs
        except NoAnswerError as error:
            raise NoAnswerError(f"on {machine.label}, {error}") from None
    entries = (
        Compared(study=each.machine.study, machine=each.machine, design=each, baseline=designs[0])
        for each in designs
    )
    return Comparison(study=study, entries=tuple(entries))
