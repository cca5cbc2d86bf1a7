"""What fabrics cost: by part, over their life, and as the cluster grows."""

import math
from collections.abc import Sequence

from railnet.design.growth import growth
from railnet.design.machine import Machine
from railnet.views import bars, theme
from railnet.views.content import Card, Table
from railnet.views.theme import Spec
from traffic.units import format_usd, format_watts


def cost_cards(machines: Sequence[Machine]) -> list[Card]:
    owned = [
        (each.label, {"GPUs and hosts": own.gpus_usd, "network": own.network_usd, "energy": own.energy_usd})
        for each in machines
        for own in [each.ownership]
    ]
    costs = [(each.label, each.bill.cost_by_category) for each in machines]
    powers = [(each.label, each.bill.power_by_category) for each in machines]
    return [
        Card(
            name="cost",
            title="Network cost",
            note="Everything outside the HB domains.",
            figures=[bars.stacked(costs, "Purchase price", theme.DOLLARS, format_usd)],
        ),
        Card(
            name="power",
            title="Network power",
            note="At full load, before cooling.",
            figures=[bars.stacked(powers, "Power", theme.WATTS, format_watts)],
        ),
        Card(
            name="ownership",
            title=f"The whole cluster over {machines[0].ownership.years:g} years",
            note="Purchase and electricity. No staff, building, discounting or resale.",
            figures=[bars.stacked(owned, "Cost of ownership", theme.DOLLARS, format_usd)],
        ),
        Card(
            name="cost_by_size",
            title="Network cost against cluster size",
            note="A numbered step is the first size that needs that many switch tiers. A star is this cluster.",
            figures=[cost_by_size(machines)],
        ),
    ]


def bill_cards(machines: Sequence[Machine]) -> list[Card]:
    return [
        Card(
            name=f"bill_{at}",
            title=f"Bill of materials: {machine.label}",
            note=f"Prices: {machine.bill.prices}. * marks an assumption, not a quote.",
            table=Table(
                ("Place", "Item", "Quantity", "Each", "Cost"),
                [
                    (
                        line.place,
                        line.item,
                        f"{line.quantity:,}",
                        format_usd(line.unit_usd) + "*" * line.assumed,
                        format_usd(line.cost_usd),
                    )
                    for line in machine.bill.lines
                ],
                left=2,
            ),
            wide=len(machines) == 1,
        )
        for at, machine in enumerate(machines)
    ]


def cost_by_size(machines: Sequence[Machine]) -> Spec:
    data: list[Spec] = []
    sizes: list[int] = []
    for at, machine in enumerate(machines):
        points, tint = growth(machine), theme.colour(at)
        sizes += [point.gpus for point in points]
        steps = [now for before, now in zip(points, points[1:], strict=False) if now.tiers > before.tiers]
        here = [point for point in points if point.gpus == machine.gpus]
        dash = ("solid", "dash", "dot")[at % 3]
        styles: list[Spec] = [
            {"mode": "lines", "line": {"color": tint, "width": 2.5, "dash": dash}, "showlegend": True},
            {
                "mode": "markers+text",
                "marker": {"color": tint, "size": 17},
                "text": [str(point.tiers) for point in steps],
                "textfont": {"color": theme.ink_on(tint), "size": 11},
            },
            {
                "mode": "markers",
                "marker": {"color": tint, "size": 15, "symbol": "star", "line": {"width": 1}},
            },
        ]
        data += [
            {
                "type": "scatter",
                "name": theme.label(machine.label, 40),
                "legendgroup": str(at),
                "showlegend": False,
                "x": [point.gpus for point in shown],
                "y": [point.cost_usd / point.gpus for point in shown],
                "hoverinfo": "text",
                "hovertext": [
                    theme.hover(
                        machine.label,
                        f"{theme.counted(point.gpus, 'GPU')}, {theme.counted(point.tiers, 'switch tier')}",
                        f"{format_usd(point.cost_usd)}, or {format_usd(point.cost_usd / point.gpus)} a GPU",
                    )
                    for point in shown
                ],
                **style,
            }
            for shown, style in zip((points, steps, here), styles, strict=True)
        ]
    ticks = [2**power for power in range(1, 21, 2)]
    span = [math.log10(min(sizes) / 1.3), math.log10(max(sizes) * 1.3)]
    return theme.figure(
        data,
        320,
        xaxis=theme.axis("Cluster size (GPUs)", type="log", tickvals=ticks, tickformat=",d", range=span),
        yaxis=theme.axis("Network cost (USD a GPU)", rangemode="tozero", tickformat=",d"),
    )
