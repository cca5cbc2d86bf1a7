"""What fabrics cost: by part, over their life, and as the cluster grows."""

import math
from collections.abc import Sequence
from itertools import pairwise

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
    cards = [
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
    ]
    if any(each.fabric.tiers for each in machines):  # a direct fabric has no curve
        cards.append(
            Card(
                name="cost_by_size",
                title="Network cost against cluster size",
                note="A number marks the first size that needs that many switch tiers.",
                figures=[cost_by_size(machines)],
            )
        )
    return cards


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
    top_usd = 1.0  # a near-empty chassis would otherwise flatten the steps
    for at, (machine, points) in enumerate(zip(machines, growth(machines), strict=True)):
        tint = theme.colour(at)
        sizes += [point.gpus for point in points]
        steps = [now for before, now in pairwise(points) if now.tiers > before.tiers]
        here = [point for point in points if point.gpus == machine.gpus]
        top_usd = max(top_usd, *(point.cost_usd / point.gpus for point in (*steps, *here, points[-1])))
        dash = theme.DASHES[at % len(theme.DASHES)]
        styles: list[Spec] = [
            {
                "mode": "lines",
                "line": {"color": tint, "width": 2.5, "dash": dash},
                "showlegend": len(points) > 1,
            },
            {
                "mode": "markers+text",
                "marker": {"color": tint, "size": 17},
                "text": [str(point.tiers) for point in steps],
                "textfont": {"color": theme.ink_on(tint), "size": 11},
            },
            {
                "mode": "markers",
                "marker": {"color": tint, "size": 9, "symbol": "diamond"},
                "showlegend": len(points) == 1,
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
    data.sort(key=lambda trace: "text" in trace)  # no line crosses a number
    mark = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "name": "this cluster"}
    dotted = {"color": theme.SLATE, "width": 1.5, "dash": "dot"}
    own = [
        mark | {"x0": gpus, "x1": gpus, "line": dotted, "showlegend": not at}
        for at, gpus in enumerate({machine.gpus for machine in machines})
    ]
    ticks = [2**power for power in range(1, 21, 2)]
    span = [math.log10(min(sizes) / 1.3), math.log10(max(sizes) * 1.3)]
    return theme.figure(
        data,
        300,
        shapes=own,
        xaxis=theme.axis("Cluster size (GPUs)", type="log", tickvals=ticks, tickformat=",d", range=span),
        yaxis=theme.axis("Network cost (USD a GPU)", range=[0, 1.2 * top_usd], tickformat=",d"),
    )
