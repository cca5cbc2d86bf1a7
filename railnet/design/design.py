"""A machine with its jobs laid out, placed and timed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from railnet.design import jobs
from railnet.design.machine import Machine
from railnet.options.study import Study
from routing.network import DirectNetwork
from traffic import placement
from traffic.arrays import Ints
from traffic.errors import NoAnswerError, choose
from traffic.matrix import TrafficMatrix
from trainsim.communication import Communicator, Phase, iteration_matrix
from trainsim.estimate import Estimate
from trainsim.workloads import LlmTraining, Workload, share

# On a stand-in, the fastest few layouts are timed again on the real fabric.
_FINALISTS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Timed:
    """One job of a design."""

    name: str
    estimate: Estimate
    alone_s: float  # its iteration with the other jobs idle
    open_gap: float  # the widest gap of any solve behind it that stopped early


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """Timing is done on first use, so a design's traffic needs no route."""

    machine: Machine
    workloads: dict[str, Workload]
    searched: bool = False
    notes: tuple[str, ...] = ()

    def on(self, machine: Machine) -> Self:
        """The same jobs and layouts on another machine, such as this one after a failure."""
        return replace(self, machine=machine)

    @cached_property
    def phases(self) -> dict[str, tuple[Phase, ...]]:
        return {name: each.phases(self.machine.fabric.cluster) for name, each in self.workloads.items()}

    @cached_property
    def communicators(self) -> dict[str, Communicator]:
        return {
            name: self.machine.communicator(gpu_of_rank)
            for name, gpu_of_rank in zip(self.workloads, self._placements(), strict=True)
        }

    @cached_property
    def matrix(self) -> TrafficMatrix:
        """One iteration of each job."""
        each = (iteration_matrix(self.phases[name], own.planner) for name, own in self.communicators.items())
        return TrafficMatrix.total(self.machine.gpus, each)

    @cached_property
    def jobs(self) -> tuple[Timed, ...]:
        workloads = list(self.workloads.values())
        if len(workloads) == 1:
            (communicator,) = self.communicators.values()
            estimate = workloads[0].estimate(communicator)
            times = [(estimate, estimate.iteration_s, communicator.open_gap)]
        else:
            tenants = share(
                workloads,
                self.machine.communicator(),
                fragmented=self._fragmented,
                seed=self.machine.routing.seed,
            )
            times = [(tenant.shared, tenant.alone.iteration_s, tenant.open_gap) for tenant in tenants]
        return tuple(
            Timed(name=name, estimate=estimate, alone_s=alone_s, open_gap=open_gap)
            for name, (estimate, alone_s, open_gap) in zip(self.workloads, times, strict=True)
        )

    @property
    def estimate(self) -> Estimate:
        """That of the first job."""
        return self.jobs[0].estimate

    @property
    def inputs(self) -> dict[str, Any]:
        """The options of a lone job, defaults filled in."""
        if len(self.workloads) > 1:
            return {}
        (workload,) = self.workloads.values()
        return (
            {"workload": "llm-training", **workload.job.to_dict()}
            if isinstance(workload, LlmTraining)
            else {}
        )

    @property
    def layout_notes(self) -> tuple[str, ...]:
        """The warnings that need no timing."""
        training = (each for each in self.workloads.values() if isinstance(each, LlmTraining))
        return (*self.notes, *(text for each in training for text in each.job.warnings))

    @property
    def warnings(self) -> tuple[str, ...]:
        found = list(self.notes)
        for job in self.jobs:
            found += [f"{job.name}: {text}" if len(self.jobs) > 1 else text for text in job.estimate.warnings]
            if gap := job.open_gap:
                found.append(
                    f"a routing solve stopped early, so its phase may be {gap:.2%} above the optimum."
                )
        return tuple(found)

    def usd_per_million_tokens(self, goodput: float = 1.0) -> float | None:
        """For a lone job that fills the cluster and counts tokens."""
        rate = self.estimate.tokens_per_s
        if not rate or [workload.gpus for workload in self.workloads.values()] != [self.machine.gpus]:
            return None
        return self.machine.ownership.usd_per_million_tokens(rate, goodput)

    def slowdown(self, baseline: "Design") -> float:
        """How much longer the worst-hit job takes over the same work."""
        return max(
            mine.estimate.iteration_s
            / theirs.estimate.iteration_s
            * (theirs.estimate.tokens or 1)
            / (mine.estimate.tokens or 1)
            - 1
            for mine, theirs in zip(self.jobs, baseline.jobs, strict=True)
        )

    @property
    def _fragmented(self) -> bool:
        return (
            choose("placement", self.machine.study.placement or "packed", ("packed", "fragmented"))
            != "packed"
        )

    def _placements(self) -> list[Ints | None]:
        machine, cluster = self.machine, self.machine.fabric.cluster
        sizes = [workload.gpus for workload in self.workloads.values()]
        if self._fragmented or len(sizes) > 1:
            return list(
                placement.allocate(sizes, cluster, fragmented=self._fragmented, seed=machine.routing.seed)
            )
        demands = [(phase.collective, phase.count) for phases in self.phases.values() for phase in phases]
        if isinstance(machine.network, DirectNetwork) and machine.network.shape:
            return [placement.on_torus(demands, machine.network.shape)]
        if (pod_size := machine.fabric.spec.pod_size) and not machine.study.order:
            return [placement.over_pods(demands, cluster, pod_size)]
        return [None]


def design(machine: Machine) -> Design:
    """The machine's jobs as its study gives them, each with the best layout where it names no degree."""
    studies = jobs.job_studies(machine)
    if len(studies) == 1:
        ((name, study),) = studies.items()
        if jobs.needs_search(study):
            return best_designs(machine, name, study, 1)[0][0]
    workloads: dict[str, Workload] = {
        name: jobs.training(jobs.search(study, machine, 1).jobs[0], machine)
        if jobs.needs_search(study)
        else jobs.fixed_workload(study, machine)
        for name, study in studies.items()
    }
    notes = tuple(note for study in studies.values() for note in jobs.ignored_options(study))
    return _wired(Design(machine=machine, workloads=workloads, notes=notes))


def best_designs(machine: Machine, name: str, study: Study, top: int) -> tuple[list[Design], int]:
    """The `top` fastest layouts of one training job, and how many layouts the search timed or bounded."""
    exact = jobs.searches_exactly(study, machine)
    plans = jobs.search(study, machine, top if exact else max(top, _FINALISTS))
    notes = (
        ()
        if exact
        else ("layouts were ranked on a switched stand-in, and only the best timed on this fabric.",)
    )
    found, refusal = [], None
    for job in plans.jobs:
        workloads: dict[str, Workload] = {name: jobs.training(job, machine)}
        candidate = _wired(Design(machine=machine, workloads=workloads, searched=True, notes=notes))
        try:
            found.append((candidate.estimate.iteration_s, candidate))
        except NoAnswerError as error:
            refusal = error
    if refusal and not found:
        raise refusal
    return [each for _, each in sorted(found, key=lambda entry: entry[0])][:top], plans.feasible


def _wired(plain: Design) -> Design:
    if plain.machine.fabric.spec.kind != "optical-rails":
        return plain
    return plain.on(plain.machine.wired_for(plain.matrix))
