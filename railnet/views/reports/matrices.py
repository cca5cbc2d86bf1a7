"""Reports on one traffic matrix."""

from railnet.commands.fabric import describe_cluster
from railnet.commands.route import RouteResult
from railnet.commands.traffic import TrafficResult
from railnet.text import percent
from railnet.views import bars, theme
from railnet.views.content import Card, Caveat, Report, Tile
from railnet.views.reports import summary
from railnet.views.topology import topology_card
from railnet.views.traffic import traffic_cards
from traffic.statistics import summarise
from traffic.units import format_bytes, format_seconds


def traffic_report(result: TrafficResult) -> Report:
    machine, design, found = result.source.machine, result.source.design, result.summary
    crossing = found.bytes_by_place["cross_rail"]
    return Report(
        result=result,
        title=f"Traffic of {summary.job_title(design) if design else summary.cluster_name(machine)}",
        subtitle=summary.job_subtitle([design]) if design else describe_cluster(machine),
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


def route_report(result: RouteResult) -> Report:
    machine, routed, cluster = result.source.machine, result.routed, result.source.machine.fabric.cluster
    peaks = [(theme.long_name(tier), load) for tier, load in result.loads.peak_by_tier.items()]
    loads = Card(
        name="loads",
        title="Peak load of each tier",
        note="The share of the routed time for which a tier's busiest port or bundle works.",
        figures=[bars.plain(peaks, "Load", theme.PERCENT, lambda load: percent(load, 0))],
        wide=True,
    )
    return Report(
        result=result,
        title=f"Routing on {machine.label} for {summary.cluster_name(machine)}",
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
