"""`railnet faults`: what failures do to a job, and the goodput that follows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from railnet.commands.estimate import EstimateResult
from railnet.commands.fabric import describe_cluster
from railnet.design.design import design
from railnet.design.machine import Machine, machines
from railnet.options.study import Study
from railnet.progress import status
from railnet.reliability.outlook import Outlook, outlook
from railnet.reliability.scenarios import TIME_LIMIT_S, TRIAL_GAP, Scenario
from railnet.result import Result
from railnet.text import paragraph, percent, sections, table
from traffic.errors import InputError, NoAnswerError
from traffic.units import MAX_GPUS, format_seconds

_MAX_TRIALS = 10_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Faulted:
    """One fabric under each policy."""

    estimate: EstimateResult  # healthy, under the study's policy
    outlooks: tuple[Outlook, ...]

    @property
    def machine(self) -> Machine:
        return self.estimate.machine

    @cached_property
    def by_policy(self) -> dict[str, dict[str, Any]]:
        return {each.policy: each.to_dict() for each in self.outlooks}

    def to_dict(self) -> dict[str, Any]:
        machine = self.machine
        return {
            "name": machine.label,
            "fabric": machine.fabric.spec.kind,
            "cost_usd": machine.bill.cost_usd,
            "layout": self.estimate.design.estimate.layout,
            "parts": {each.name: each.count for each in self.outlooks[0].classes},
            "policy": machine.routing.policy,
            **self.by_policy[machine.routing.policy],
            "by_policy": self.by_policy,
        }

    def describe_singles(self) -> str:
        first = self.outlooks[0]
        rows = [
            (
                parts.name,
                f"{parts.count:,}",
                f"{parts.per_year(self.machine.catalog.failures):,.3g}",
                f"{singles[0].reach.gpus_affected:,}",
                f"{singles[0].reach.gpus_cut_off:,}",
                *map(_effect, singles),
            )
            for parts, *singles in zip(first.classes, *(each.singles for each in self.outlooks), strict=True)
        ]
        for size in sorted({len(trial.fail) for trial in first.trials}):
            effects = (_worst([t for t in each.trials if len(t.fail) == size]) for each in self.outlooks)
            rows.append((f"{size} random parts", "", "", "", "", *effects))
        heads = ("Parts", "Fail a year", "GPUs affected", "Cut off", *(each.policy for each in self.outlooks))
        return table((self.machine.label, *heads), rows)


def _effect(scenario: Scenario) -> str:
    return "stops" if scenario.slowdown is None else f"{percent(scenario.slowdown, 2)} slower"


def _worst(trials: list[Scenario]) -> str:
    slowdowns = [trial.slowdown for trial in trials if trial.slowdown is not None]
    stops = len(trials) - len(slowdowns)
    parts = [f"{stops} of {len(trials)} stop"] * bool(stops)
    return ", ".join(parts + [f"up to {percent(max(slowdowns, default=0), 2)}"] * bool(slowdowns))


_ROWS: dict[str, Callable[[dict[str, Any]], str]] = {
    "Interruptions a day": lambda found: f"{found['interruptions_per_day']:.3g}",
    "Checkpoint every": lambda found: (
        f"{found['checkpoint_interval_s'] / 60:,.1f} min" if found["interruptions_per_day"] else "never"
    ),
    "Spare hosts": lambda found: f"{found['spare_hosts']:,}",
    "Spare switches": lambda found: f"{found['spare_switches']:,}",
    "Time in checkpoints": lambda found: percent(found["lost"]["checkpoints"], 2),
    "  in work that is lost": lambda found: percent(found["lost"]["lost_work"], 2),
    "  in restarts": lambda found: percent(found["lost"]["restarts"], 2),
    "  waiting for repairs": lambda found: percent(found["lost"]["waiting"], 2),
    "  lost to slowdown": lambda found: percent(found["lost"]["slowed"], 2),
    "Goodput": lambda found: percent(found["goodput"], 2),
    "$ per million tokens": lambda found: (
        f"{found['usd_per_million_tokens']:,.4g}" if found["usd_per_million_tokens"] else "-"
    ),
    "Advised spare switches": lambda found: f"{found['advised']['spare_switches']:,}",
    "  spare hosts with them": lambda found: f"{found['advised']['spare_hosts']:,}",
    "  goodput with them": lambda found: percent(found["advised"]["goodput"], 2),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FaultsResult(Result):
    command = "faults"
    entries: tuple[Faulted, ...]

    @property
    def outlooks(self) -> list[Outlook]:
        return [each for entry in self.entries for each in entry.outlooks]

    def answer(self) -> dict[str, Any]:
        fabrics = [entry.to_dict() for entry in self.entries]
        headline = ("goodput", "interruptions_per_day", "checkpoint_interval_s", "usd_per_million_tokens")
        return {
            **{key: fabrics[-1][key] for key in headline},
            "fabrics": fabrics,
            "scenarios": [single.to_dict() for each in self.outlooks for single in each.singles],
            "trials": [trial.to_dict() for each in self.outlooks for trial in each.trials],
            "failures": self.entries[0].machine.catalog.failures.model_dump(exclude={"name"}),
        }

    def resolved(self) -> dict[str, Any]:
        first, *others = (entry.estimate.resolved() for entry in self.entries)
        common = {
            name: value for name, value in first.items() if all(each.get(name) == value for each in others)
        }
        labels = tuple(entry.machine.label for entry in self.entries)
        return common | {"fabric": labels, "trials": self.study.get("trials")}

    def notes(self) -> tuple[str, ...]:
        found = [note for entry in self.entries for note in entry.estimate.warnings]
        for each in self.outlooks:
            where = f"on {each.design.machine.label} under {each.policy}"
            if each.problem:
                found.append(f"{where}, the job does not run even with no failure: {each.problem}")
            if gap := max(scenario.open_gap for scenario in (*each.singles, *each.trials)):
                found.append(
                    f"{where}, a routing solve ran out of time, so one phase may be {gap:.1%} above the "
                    f"optimum. Raise time_limit from {self.study.time_limit or TIME_LIMIT_S:g} s."
                )
        for entry in self.entries:
            if not (entry.estimate.readiness.runs or any(each.problem for each in entry.outlooks)):
                found.append(
                    f"stock NCCL does not run this job on {entry.machine.label}; see `railnet estimate`."
                )
        if len(self.entries[0].estimate.design.workloads) > 1:
            found.append("a slowdown is that of the worst-hit job, and goodput that of the first job.")
        return tuple(found)

    def __str__(self) -> str:
        columns = [(entry, *item) for entry in self.entries for item in entry.by_policy.items()]
        rows = [
            (label, *(cell(found) if found["runs"] else "-" for *_, found in columns))
            for label, cell in _ROWS.items()
        ]
        heads = (
            f"{describe_cluster(each.machine)}\n{each.estimate.describe_jobs()}" for each in self.entries
        )
        failures = self.entries[0].machine.catalog.failures
        gap = TRIAL_GAP if self.study.gap is None else self.study.gap
        return sections(
            *dict.fromkeys(heads),
            *(entry.describe_singles() for entry in self.entries),
            table(
                ("", *(entry.machine.label for entry, *_ in columns)),
                [("Policy", *(policy for _, policy, _ in columns)), *rows],
            ),
            paragraph(
                "pxn is stock NCCL, which cannot go round a dead NIC or leaf; optimal needs software that "
                f"can. A checkpoint takes {format_seconds(failures.checkpoint_s)} and a restart "
                f"{format_seconds(failures.restart_s)}: set these, the failure rates and the repair times "
                f"under [failures] in a --catalog file. Random trials are routed to a gap of {gap * 100:g}%."
            ),
        )


def run(study: Study) -> FaultsResult:
    trials = study.get("trials")
    for name, value, most in (("trials", trials, _MAX_TRIALS), ("spare_hosts", study.spare_hosts, MAX_GPUS)):
        if not 0 <= (value or 0) <= most:
            raise InputError(f"{name} is {value:,}, but it must be from 0 to {most:,}. Correct it.")
    entries = []
    with status() as show:
        for machine in machines(study, default=("rail-optimized", "rail-only")):
            show(f"{machine.label}: laying out the job")
            try:
                healthy = design(machine)
                _ = healthy.jobs
            except NoAnswerError as error:
                raise NoAnswerError(f"on {machine.label}, {error}") from None
            # Only a switched network has NCCL's rule to follow.
            policies = dict.fromkeys(
                ("optimal", *["pxn"] * bool(machine.fabric.tiers), machine.routing.policy)
            )
            entries.append(
                Faulted(
                    estimate=EstimateResult(study=machine.study, machine=healthy.machine, design=healthy),
                    outlooks=tuple(outlook(healthy, policy, trials, show) for policy in policies),
                )
            )
    return FaultsResult(study=study, entries=tuple(entries))
