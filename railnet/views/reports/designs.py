"""Reports on fabrics, and on jobs that run on them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from railnet.commands.compare import Comparison
from railnet.commands.estimate import EstimateResult
from railnet.commands.fabric import FabricResult, describe_cluster
from railnet.commands.plan import PlanResult
from railnet.commands.size import SizeResult
from railnet.design.verdict import flip_sentence
from railnet.text import percent
from railnet.views import bars, money, theme
from railnet.views.content import Card, Caveat, Report, Table
from railnet.views.reports import summary
from railnet.views.timing import time_cards
from railnet.views.topology import topology_card
from railnet.views.traffic import traffic_cards
from traffic.statistics import summarise
from traffic.units import format_seconds, format_usd


def compare_report(result: Comparison) -> Report:
    entries, subject = result.entries, result.entries[-1]
    names = [entry.machine.label for entry in entries]
    flips = [flip_sentence(entry.design, entry.baseline, entry.flips) for entry in entries[1:]]
    versus = f"{names[1]} against {names[0]}" if len(names) == 2 else theme.counted(len(names), "fabric")
    table = Card(name="table", title="Side by side", table=Table(("", *names), result.rows()), wide=True)
    return Report(
        result=result,
        title=f"{summary.job_title(subject.design)}: {versus}",
        subtitle=summary.job_subtitle([entry.design for entry in entries]),
        verdicts=list(zip(result.verdicts, flips, strict=True)),
        tiles=summary.saving_tiles(subject) if len(entries) == 2 else [],
        caveats=summary.job_caveats(entries),
        sections=_job_sections(entries, table),
    )


def estimate_report(result: EstimateResult) -> Report:
    rows = list((result.fabric_rows() | result.job_rows()).items())
    table = Card(name="table", title="All figures", table=Table(("", result.machine.label), rows), wide=True)
    return Report(
        result=result,
        title=f"{summary.job_title(result.design)}: {result.machine.label}",
        subtitle=summary.job_subtitle([result.design]),
        tiles=[*summary.job_tiles(result.design), *summary.fabric_tiles(result.machine)[:2]],
        caveats=summary.job_caveats([result]),
        sections=_job_sections([result], table),
    )


def fabric_report(result: FabricResult) -> Report:
    machine = result.machine
    return Report(
        result=result,
        title=f"{machine.label} for {summary.cluster_name(machine)}",
        subtitle=describe_cluster(machine),
        tiles=summary.fabric_tiles(machine),
        caveats=[summary.price_caveat([machine])],
        sections={
            "Topology": [topology_card([(machine, {})])],
            "Cost": money.cost_cards([machine]),
            "Details": money.bill_cards([machine]),
        },
    )


def plan_report(result: PlanResult) -> Report:
    best, designs = result.entries[0], [entry.design for entry in result.entries]
    keys = ("tp", "cp", "ep", "pp", "dp", "vpp", "micro_batch", "zero", "recompute", "order")
    rows = [
        (
            rank,
            *(estimate.layout[key] for key in keys),
            format_seconds(estimate.iteration_s),
            percent(estimate.mfu),
            "runs" if entry.readiness.runs else "does not run",
        )
        for rank, entry in enumerate(result.entries, 1)
        for estimate in [entry.design.estimate]
    ]
    table = Table(("Rank", *keys, "Iteration", "MFU", "Stock NCCL"), rows)
    named = [(f"{rank}. {summary.layout_name(design)}", design) for rank, design in enumerate(designs, 1)]
    return Report(
        result=result,
        title=f"Layouts for {summary.job_title(best.design)}",
        subtitle=f"{describe_cluster(best.machine)}, on {best.machine.label}",
        verdicts=[
            (
                f"The fastest layout is {summary.layout_name(best.design) or 'one GPU'}.",
                f"{result.count:,} layouts were timed or ruled out by a bound.",
            )
        ],
        tiles=summary.job_tiles(best.design),
        caveats=summary.job_caveats([best]),
        sections={
            "Layouts": [
                Card(name="table", title="Fastest first", table=table, wide=True),
                *time_cards(named),
            ],
            "Details": _nccl_cards([best]),
        },
    )


def size_report(result: SizeResult) -> Report:
    options = [result.chosen, *result.others]
    named = [replace(each.machine, label=each.name) for each in options]
    rows = [
        (
            each.name,
            each.machine.label,
            f"{each.machine.gpus:,}",
            f"{each.machine.fabric.switches:,}",
            format_usd(each.machine.bill.cost_usd),
            "no path" if each.slowdown == math.inf else percent(each.slowdown, 2),
        )
        for each in options
    ]
    table = Table(("", "Fabric", "GPUs", "Switches", "Cost", "Slowdown"), rows, left=2)
    later = [
        (each.name, {"parts to buy": each.parts_usd, "recabling": each.recabling_usd})
        for each in result.later
    ]
    costs = money.cost_cards(named)
    if later:
        regrets = "; ".join(f"{each.name}, {format_usd(each.regret_usd)}" for each in result.later)
        costs.append(
            Card(
                name="later",
                title="What changing it later costs",
                note=f"Beyond building the end result at once: {regrets}.",
                figures=[bars.stacked(later, "Cost", theme.DOLLARS, format_usd)],
            )
        )
    served = (
        f"{each.design.inputs.get('model', each.name)} {summary.layout_name(each.design)}".strip()
        if each.design
        else each.name
        for each in result.carried
    )
    scope = (
        f"Sized for {'; '.join(served)} and nothing else, under the {result.machine.routing.policy} policy, "
        f"to within {percent(result.study.get('max_slowdown'), 2)} of a full Clos."
    )
    beside = [replace(result.baseline, label="full Clos")] if result.baseline else []
    return Report(
        result=result,
        title=f"Switches for {summary.cluster_name(result.machine)}",
        subtitle=describe_cluster(result.machine),
        verdicts=[(result.describe_verdict(), f"Build it with --fabric {result.machine.label}")],
        tiles=summary.fabric_tiles(result.machine),
        caveats=[*[Caveat("Traffic", scope)] * bool(result.carried), summary.price_caveat([result.machine])],
        sections={
            "Topology": [topology_card([(machine, {}) for machine in (*beside, named[0])])],
            "Cost": [Card(name="table", title="The answer and its rivals", table=table, wide=True), *costs],
            "Details": money.bill_cards(named[:1]),
        },
    )


def _job_sections(entries: Sequence[EstimateResult], table: Card) -> dict[str, list[Card]]:
    machines, design = [entry.machine for entry in entries], entries[-1].design
    cluster = design.machine.fabric.cluster
    of = f" on {design.machine.label}" if len(entries) > 1 else ""
    return {
        "Topology": [topology_card([(entry.machine, entry.routed) for entry in entries])],
        "Cost": money.cost_cards(machines),
        "Time": time_cards([(entry.machine.label, entry.design) for entry in entries]),
        "Traffic": traffic_cards(
            design.matrix, cluster, summarise(design.matrix, cluster), f" in one iteration{of}"
        ),
        "Details": [table, *money.bill_cards(machines), *_nccl_cards(entries)],
    }


def _nccl_cards(entries: Sequence[EstimateResult]) -> list[Card]:
    settings = [
        (entry.machine.label, *setting.partition(": ")[::2])
        for entry in entries
        for setting in entry.readiness.settings
    ]
    nccl = Card(
        name="nccl", title="NCCL settings", table=Table(("Fabric", "Setting", "Why"), settings, 3), wide=True
    )
    return [nccl] if settings else []
