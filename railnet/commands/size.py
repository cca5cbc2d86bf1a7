"""`railnet size`: the cheapest switched fabric for some traffic, or the most GPUs for a budget."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from railnet.commands.fabric import FabricResult, describe_cluster
from railnet.design.jobs import has_job
from railnet.design.machine import Machine
from railnet.design.readiness import Nccl, readiness
from railnet.design.verdict import savings
from railnet.fabrics import FabricSpec
from railnet.options.study import Study
from railnet.options.values import spelled_all
from railnet.progress import status
from railnet.sizing.answer import Alternative, Binding, Carried, Sizer
from railnet.sizing.question import CAPS, limits_of, matrices_of, templates_of
from railnet.sizing.reach import most_gpus, most_gpus_for_traffic
from railnet.sizing.regret import Upgrade, upgrades
from railnet.sizing.search import Limits
from railnet.sizing.shapes import has_spine, switched
from railnet.text import paragraph, percent, sections, table
from traffic.errors import InputError, NoAnswerError
from traffic.units import MAX_GPUS, format_seconds, format_usd, format_watts

_DEGREES = ("tp", "cp", "ep", "pp", "dp", "vpp")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SizeResult(FabricResult):
    """`machine` is the answer. With no traffic there is no slowdown, and nothing is carried or binds."""

    command = "size"
    baseline: Machine | None = None  # the cheapest full Clos of the same size
    carried: tuple[Carried, ...] = ()
    binds: Binding | None = None
    others: tuple[Alternative, ...] = ()
    needs_spine: bool | None = None
    gpus_found: bool = False
    solves: int = 0
    proven: bool = True  # to be the cheapest of the fabrics on offer

    @cached_property
    def later(self) -> tuple[Upgrade, ...]:
        return upgrades(self.machine, self.baseline)

    @cached_property
    def stock(self) -> dict[str, Nccl]:
        """Each job under stock NCCL."""
        return {each.name: readiness(each.design) for each in self.carried if each.design}

    @property
    def chosen(self) -> Alternative:
        slowdown = max((each.slowdown for each in self.carried), default=None)
        return Alternative(name="chosen", machine=self.machine, slowdown=slowdown)

    def answer(self) -> dict[str, Any]:
        cost_saving, power_saving = savings(self.machine, self.baseline) if self.baseline else (None, None)
        jobs = [
            {
                "name": each.name,
                "time_s": each.time_s,
                "baseline_s": each.baseline_s,
                "slowdown": each.slowdown,
            }
            | (
                {"layout": each.design.estimate.layout, "nccl": self.stock[each.name].to_dict()}
                if each.design
                else {}
            )
            for each in self.carried
        ]
        return {
            **super().answer(),
            "spec": self.machine.label,
            "switch": self.machine.fabric.spec.switch,
            "radix": self.machine.fabric.spec.radix,
            "spine": has_spine(self.machine),
            "spine_needed": self.needs_spine,
            "slowdown": self.chosen.slowdown,
            "cost_saving": cost_saving,
            "power_saving": power_saving,
            "verdict": self.describe_verdict(),
            "binding": self.binds and asdict(self.binds),
            "jobs": jobs,
            "alternatives": [each.to_dict() for each in self.others],
            "regret": [each.to_dict() for each in self.later],
            "proven": self.proven,
            "milp_solves": self.solves,
        }

    def resolved(self) -> dict[str, Any]:
        jobs = [each.design.inputs for each in self.carried if each.design]
        lone = jobs[0] if len(jobs) == 1 else {}
        return {**super().resolved(), **lone, "max_slowdown": self.study.get("max_slowdown")}

    def notes(self) -> tuple[str, ...]:
        found = list(super().notes())
        for each in self.carried:
            if not each.design:
                continue
            found += [f"{each.name}: {text}" for text in each.design.warnings]
            if each.design.inputs.get("deduplicate") and each.design.machine.routing.policy == "direct":
                found.append(
                    f"{each.name} sends tokens to experts as DeepEP does, along its own rail. Use "
                    "--no-deduplicate to size for a plain all-to-all."
                )
            stock = self.stock[each.name]
            if not stock.runs:
                remedies = (f"It runs with {remedy}." for remedy in stock.remedies[:1])
                found.append(
                    " ".join([f"stock NCCL does not run {each.name} here:", stock.problems[0], *remedies])
                )
            elif stock.iteration_s and stock.iteration_s > each.time_s * 1.001:
                slowdown = percent(stock.iteration_s / each.baseline_s - 1)
                found.append(
                    f"under stock NCCL, {each.name} is {slowdown} slower than this baseline. "
                    "Use --policy pxn to size for that."
                )
        tiers = switched(self.machine).sizing.tiers
        if len(tiers) > 1 and tiers[1].switches.max() == 1 and self.machine.fabric.spec.planes == 1:
            found.append(
                "each leaf reaches only one spine, so its failure parts the leaves. See `railnet faults`."
            )
        if self.machine.routing.queue_pairs and self.carried:
            found.append(
                "hashing can make more uplinks slower, so a cheaper fabric may meet the limit by luck."
            )
        return tuple(found)

    def describe_verdict(self) -> str:
        machine, binds, parts = self.machine, self.binds, []
        if self.gpus_found:
            caps = spelled_all({name: value for name, value in self.study.given().items() if name in CAPS})
            radix = f" at radix {self.study.radix}" * bool(self.study.radix)
            parts.append(f"The most GPUs for {caps}{radix} is {machine.gpus:,}.")
        if self.needs_spine is not None:
            if self.needs_spine:
                parts.append("This traffic needs a spine between the rails.")
            elif not has_spine(machine):
                parts.append("No spine is needed between the rails.")
            else:
                parts.append("No spine is needed, but this fabric joins the rails all the same.")
        if self.baseline:
            saved_usd = self.baseline.bill.cost_usd - machine.bill.cost_usd
            share = percent(abs(savings(machine, self.baseline)[0]))
            change = f"{format_usd(abs(saved_usd))} ({share}) {'less' if saved_usd > 0 else 'more'} than"
            parts.append(
                f"It costs {change if saved_usd else 'the same as'} a full Clos, at a slowdown of "
                f"{percent(self.chosen.slowdown, 2)}."
            )
        if binds:
            there = "has no path" if math.isinf(binds.slowdown) else f"is {percent(binds.slowdown, 2)} slower"
            parts.append(
                f"What binds is the {binds.phase} of {binds.job}: on the next thinner fabric it {there}."
            )
        elif self.carried:
            parts.append("No phase binds: these switches cannot be joined with fewer uplinks.")
        return " ".join(parts)

    def __str__(self) -> str:
        columns = (self.chosen, *self.others)
        rows = [
            (
                each.name,
                f"{each.machine.gpus:,}",
                each.machine.fabric.spec.switch or f"radix {each.machine.fabric.spec.radix}",
                " / ".join(f"{count:,}" for count in each.machine.fabric.switches_by_tier),
                f"{each.machine.fabric.links:,}",
                format_usd(each.machine.bill.cost_usd),
                format_watts(each.machine.bill.power_w),
                "no path" if each.slowdown == math.inf else percent(each.slowdown, 2),
            )
            for each in columns
        ]
        jobs = [
            (
                each.name,
                spelled_all({name: layout[name] for name in _DEGREES if name in layout}),
                format_seconds(each.baseline_s),
                format_seconds(each.time_s),
                percent(each.slowdown, 2),
            )
            for each in self.carried
            for layout in [each.design.estimate.layout if each.design else {}]
        ]
        later = [
            (
                each.name,
                format_usd(each.cost_usd),
                f"{each.recabled:,}",
                format_usd(each.stranded_usd),
                format_usd(each.regret_usd),
            )
            for each in self.later
        ]
        allowed = percent(self.study.get("max_slowdown"), 2)
        limit = (
            f"Policy: {self.machine.routing.policy}. Slowdown allowed: {allowed}, for this traffic alone. "
        )
        return sections(
            describe_cluster(self.machine),
            f"Build: --fabric {self.machine.label}",
            paragraph(self.describe_verdict()),
            table(("Fabric", "GPUs", "Switch", "Switches", "Links", "Cost", "Power", "Slowdown"), rows),
            table(("Traffic", "Layout", "Full Clos", "Chosen", "Slowdown"), jobs, left=2) if jobs else "",
            table(("Later", "Cost", "Cables moved", "Parts left over", "Regret"), later) if later else "",
            paragraph(
                f"{limit * bool(jobs)}Prices: {self.machine.bill.prices}, for the network alone; "
                "`railnet fabric` lists the bill."
            ),
        )


def _none_within(study: Study, what: str) -> NoAnswerError:
    fixed = (
        "max_slowdown",
        *CAPS,
        "switch",
        "radix",
        "oversubscription",
        "cross_rail_gbps",
        "leaf_ports",
        "pod_size",
    )
    given = {name: study.get(name) for name in fixed if study.get(name) is not None}
    kinds = " or ".join(map(str, study.fabric or ())) or "switched"
    return NoAnswerError(f"no {kinds} fabric {what} with {spelled_all(given)}. Relax one of those.")


def _reach(study: Study, templates: list[Machine], limits: Limits) -> SizeResult:
    """With no traffic to size for, nothing is tapered but by request."""
    largest = [found for template in templates if (found := most_gpus(template, limits))]
    if not largest:
        raise _none_within(study, "joins even one HB domain")
    best, *others = sorted(largest, key=lambda machine: (-machine.gpus, machine.bill.cost_usd))
    at_limit = best.gpus + best.fabric.cluster.hb_size > MAX_GPUS
    return SizeResult(
        study=study,
        machine=best,
        others=tuple(Alternative(name=each.fabric.spec.kind, machine=each, slowdown=None) for each in others),
        gpus_found=True,
        extra_notes=(f"railnet models at most {MAX_GPUS:,} GPUs. Fix the radix or the switch.",) * at_limit,
    )


def _sized(
    study: Study,
    sizer: Sizer,
    show: Callable[[str], None],
    notes: tuple[str, ...],
    *,
    gpus_found: bool = False,
) -> SizeResult:
    if not (pick := sizer.pick):
        spine = " It needs a spine." if sizer.spine_needed else ""
        given = sizer.templates[0].study if study.fabric else study  # with a preset's options
        raise NoAnswerError(f"{_none_within(given, 'carries this traffic')}{spine}")
    solves, others = sizer.search.rounds, {"rail-only at 1:1": sizer.rail_only, "full Clos": sizer.clos}
    proven = sizer.search.exhaustive and not pick.machine.routing.queue_pairs
    if not sizer.search.exhaustive:
        notes += (
            "routing ran out of time on some cheaper fabrics, so one of them may also meet the limit. Raise "
            f"time_limit from {sizer.search.solve_s:.2g} s, or use --policy pxn.",
        )
    unconstrained = not (study.fabric or study.oversubscription or study.cross_rail_gbps is not None)
    if unconstrained and (tree := sizer.cheaper_fat_tree(pick.machine)):
        others["fat tree"] = tree
        saved = format_usd(pick.machine.bill.cost_usd - tree.bill.cost_usd)
        notes += (f"without rails, this traffic meets the limit for {saved} less: --fabric {tree.label}",)
    show("checking the answer")
    return SizeResult(
        study=study,
        machine=pick.machine,
        baseline=sizer.clos,
        carried=sizer.carried(pick.machine),
        binds=sizer.binding(pick),
        others=tuple(sizer.alternative(name, machine) for name, machine in others.items()),
        needs_spine=sizer.spine_needed,
        solves=solves,
        proven=proven,
        gpus_found=gpus_found,
        extra_notes=notes,
    )


def run(study: Study) -> SizeResult:
    limits = limits_of(study)
    matrices, notes = matrices_of(study)
    sizes = [each.gpus for each in matrices.values()] + [job.get("gpus", 0) for job in study.jobs or ()]
    capped = any(study.get(name) for name in CAPS)
    has_traffic = bool(matrices or has_job(study) or study.pattern or study.bytes is not None)
    if not (has_traffic or capped):
        raise InputError(
            "there is nothing to size for. Give a --model, matrix files or --pattern all-to-all --bytes B; "
            "or, for the most GPUs, --budget-usd, --power-cap-w or --max-tiers."
        )
    if study.max_tiers and not any(
        (*sizes, has_traffic and study.gpus, study.budget_usd, study.power_cap_w, study.switch)
    ):
        # With nothing to pay, the largest chassis would always win.
        study = replace(study, radix=study.radix or FabricSpec.radix)
    # With a cap and no size, any size will do to begin with.
    templates = templates_of(study, least_gpus=max(sizes, default=0) or int(capped))
    if not has_traffic:
        ignored = ("gpus is ignored: with no traffic, `size` finds the most GPUs.",) * bool(study.gpus)
        result = _reach(study, templates, limits)
        return replace(result, extra_notes=result.extra_notes + ignored)
    with status() as show:
        if templates[0].gpus > 1 or study.gpus or not capped:
            return _sized(study, Sizer(templates, matrices, limits, show), show, notes)
        if not (sizer := most_gpus_for_traffic(templates, limits, show)):
            raise _none_within(study, "carries even the smallest size of this traffic")
        return _sized(study, sizer, show, notes, gpus_found=True)
