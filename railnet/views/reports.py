"""Which views each kind of result gets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch

from railnet.commands.compare import Comparison
from railnet.commands.estimate import EstimateResult
from railnet.commands.fabric import FabricResult, describe_cluster
from railnet.commands.plan import PlanResult
from railnet.commands.route import RouteResult
from railnet.commands.traffic import TrafficResult
from railnet.design.design import Design
from railnet.design.machine import Machine
from railnet.design.verdict import flip_sentence
from railnet.result import Result
from railnet.text import percent
from railnet.views import bars, money, summary, theme
from railnet.views.content import Card, Caveat, Report, Table, Tile
from railnet.views.timing import time_cards
from railnet.views.topology import topology_card
from railnet.views.traffic import traffic_cards
from traffic.errors import InputError
from traffic.statistics import summarise
from traffic.units import format_bytes, format_seconds


def report(result: Result) -> Report:
    found = _report(result)
    return replace(found, caveats=[*found.caveats, *summary.warning_caveats(result)])


@singledispatch
def _report(result: Result) -> Report:
    raise InputError(f"a {result.command} result has no views. Print it, or use to_dict().")


@_report.register
def _compare(result: Comparison) -> Report:
    entries, subject = result.entries, result.entries[-1]
    names = [entry.machine.label for entry in entries]
    flips = [flip_sentence(entry.design, entry.baseline, entry.flips) for entry in entries[1:]]
    versus = f"{names[1]} against {names[0]}" if len(names) == 2 else theme.counted(len(names), "fabric")
    table = Card(name="table", title="Side by side", table=Table(("", *names), result.rows()), wide=True)
    return Report(
        result=result,
        title=f"{_job_title(subject.design)}: {versus}",
        subtitle=_job_subtitle([entry.design for entry in entries]),
        verdicts=list(zip(result.verdicts, flips, strict=True)),
        tiles=summary.saving_tiles(subject) if len(entries) == 2 else [],
        caveats=summary.job_caveats(entries),
        sections=_job_sections(entries, table),
    )


@_report.register
def _estimate(result: EstimateResult) -> Report:
    rows = list((result.fabric_rows() | result.job_rows()).items())
    table = Card(name="table", title="All figures", table=Table(("", result.machine.label), rows), wide=True)
    return Report(
        result=result,
        title=f"{_job_title(result.design)}: {result.machine.label}",
        subtitle=_job_subtitle([result.design]),
        tiles=[*summary.job_tiles(result.design), *summary.fabric_tiles(result.machine)[:2]],
        caveats=summary.job_caveats([result]),
        sections=_job_sections([result], table),
    )


@_report.register
def _fabric(result: FabricResult) -> Report:
    machine = result.machine
    return Report(
        result=result,
        title=f"{machine.label} for {_gpus(machine)}",
        subtitle=describe_cluster(machine),
        tiles=summary.fabric_tiles(machine),
        caveats=[summary.price_caveat([machine])],
        sections={
            "Topology": [topology_card([(machine, {})])],
            "Cost": money.cost_cards([machine]),
            "Details": money.bill_cards([machine]),
        },
    )


@_report.register
def _traffic(result: TrafficResult) -> Report:
    machine, design, found = result.source.machine, result.source.design, result.summary
    crossing = found.bytes_by_place["cross_rail"]
    return Report(
        result=result,
        title=f"Traffic of {_job_title(design) if design else _gpus(machine)}",
        subtitle=_job_subtitle([design]) if design else describe_cluster(machine),
        tiles=[
            Tile(format_bytes(found.bytes_total), "Bytes", "in one iteration" if design else ""),
            Tile(percent(found.idle_share, 3), "Idle pairs", f"{found.pairs_active:,} are busy"),
            Tile(
                f"{found.pairs_carrying(0.9):,}", "Pairs with 90% of the bytes", f"of {found.pairs_total:,}"
            ),
            Tile(
                percent(crossing / (found.bytes_total or 1), 2),
                "Bytes that cross rails",
                format_bytes(crossing),
            ),
        ],
        sections={"Traffic": traffic_cards(result.matrix, machine.fabric.cluster, found)},
    )


@_report.register
def _route(result: RouteResult) -> Report:
    machine, routed, cluster = result.source.machine, result.routed, result.source.machine.fabric.cluster
    peaks = [(theme.long_name(tier), load) for tier, load in result.loads.peak_by_tier.items()]
    loads = Card(
        name="loads",
        title="Peak load of each tier",
        note="The share of the routed time for which a tier's busiest port or bundle works.",
        figures=[bars.plain(peaks, "Load", [("%", 0.01)], lambda load: percent(load, 0))],
        wide=True,
    )
    return Report(
        result=result,
        title=f"Routing on {machine.label} for {_gpus(machine)}",
        subtitle=describe_cluster(machine),
        tiles=[
            Tile(format_seconds(routed.time_s), "Time", f"under the {machine.routing.policy} policy"),
            Tile(format_seconds(routed.lower_bound_s), "Lower bound", f"a gap of {percent(routed.gap, 2)}"),
            Tile(
                format_bytes(routed.relayed_bytes), "Relayed", f"of {format_bytes(result.matrix.bytes_total)}"
            ),
        ],
        caveats=[
            Caveat("Bottleneck", routed.bottleneck),
            Caveat("Method", "Bandwidth alone, at nominal rates: no latency and no protocol overhead."),
        ],
        sections={
            "Topology": [topology_card([(machine, {"this traffic": routed})]), loads],
            "Traffic": traffic_cards(result.matrix, cluster, summarise(result.matrix, cluster)),
        },
    )


@_report.register
def _plan(result: PlanResult) -> Report:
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
        title=f"Layouts for {_job_title(best.design)}",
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
                *time_cards(named, label_width=28),
            ]
        },
    )


def _job_sections(entries: Sequence[EstimateResult], table: Card) -> dict[str, list[Card]]:
    machines, design = [entry.machine for entry in entries], entries[-1].design
    cluster = design.machine.fabric.cluster
    settings = [
        (entry.machine.label, *setting.partition(": ")[::2])
        for entry in entries
        for setting in entry.readiness.settings
    ]
    nccl = Card(
        name="nccl", title="NCCL settings", table=Table(("Fabric", "Setting", "Why"), settings, 3), wide=True
    )
    of = f" on {design.machine.label}" if len(entries) > 1 else ""
    return {
        "Topology": [topology_card([(entry.machine, entry.routed) for entry in entries])],
        "Cost": money.cost_cards(machines),
        "Time": time_cards([(entry.machine.label, entry.design) for entry in entries]),
        "Traffic": traffic_cards(
            design.matrix, cluster, summarise(design.matrix, cluster), f" in one iteration{of}"
        ),
        "Details": [table, *money.bill_cards(machines), *([nccl] if settings else [])],
    }


def _gpus(machine: Machine) -> str:
    return theme.counted(machine.gpus, f"{machine.accelerator.name} GPU")


def _job_title(design: Design) -> str:
    return f"{summary.job_name(design)} on {_gpus(design.machine)}"


def _job_subtitle(designs: Sequence[Design]) -> str:
    layouts = [
        (design.machine.label, summary.layout_name(design) + " (chosen by search)" * design.searched)
        for design in designs
        if len(design.workloads) == 1 and summary.layout_name(design)
    ]
    differ = len({layout for _, layout in layouts}) > 1
    lines = [describe_cluster(design.machine) for design in designs]
    lines += [f"Layout on {name}: {layout}" if differ else f"Layout: {layout}" for name, layout in layouts]
    return ". ".join(dict.fromkeys(lines)) + "."
