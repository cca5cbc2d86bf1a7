"""Fabrics drawn side by side. Python draws every scene that a click can open; the page only swaps them."""

from collections.abc import Mapping, Sequence

from railnet.design.machine import Machine
from railnet.design.routes import routes
from railnet.design.survey import phase_name, survey
from railnet.fabrics import TorusFabric
from railnet.views.content import Card
from railnet.views.theme import Spec, counted
from railnet.views.topology.groups import Tiered
from railnet.views.topology.torus import Lattice
from routing.solution import Routed
from traffic.units import format_usd, to_gbps

_MAX_PHASES = 12


def topology_card(fabrics: Sequence[tuple[Machine, Mapping[str, Routed]]]) -> Card:
    """Each machine with its routed phases. The first is the baseline."""
    phases = tuple(dict.fromkeys(phase_name(name) for _, routed in fabrics for name in routed))[:_MAX_PHASES]
    machines = [machine for machine, _ in fabrics]
    rows = max(len(machine.fabric.tier_names) for machine in machines)
    pictures = [
        Lattice(machine.fabric, survey(machine, routed, phases))
        if isinstance(machine.fabric, TorusFabric)
        else Tiered(machine.fabric, survey(machine, routed, phases), rows, machines[0].fabric)
        for machine, routed in fabrics
    ]

    def script_data() -> list[Spec]:
        return [
            {
                "gpus": machine.gpus,
                "hb_size": machine.fabric.cluster.hb_size,
                "policy": machine.routing.policy,
                "dead": picture.survey.hb_down,
                "scenes": picture.scenes(),
                "map": picture.route_map(),
                "routes": vars(routes(machine)),
            }
            for machine, picture in zip(machines, pictures, strict=True)
        ]

    grouped = any(each.grouped for each in pictures)
    opens = "Click a group to open it. " if grouped else "Click two GPUs for their route. "
    loads = " A load is the share of a phase's time for which a link works." * bool(phases)
    return Card(
        name="topology",
        title="What is built",
        note=f"{opens}Hover for ports, speeds and prices.{loads}",
        figures=[picture.figure() for picture in pictures],
        headings=[(machine.label, _facts(machine)) for machine in machines],
        wide=True,
        script="topology",
        script_data=script_data,
    )


def _facts(machine: Machine) -> str:
    fabric = machine.fabric
    planes = fabric.spec.planes
    facts = [
        "x".join(map(str, fabric.shape)) if isinstance(fabric, TorusFabric) else "",
        f"{counted(fabric.switches, 'switch')} in {counted(fabric.tiers, 'tier')}" if fabric.tiers else "",
        counted(planes, "plane") if planes > 1 else "",
        f"{counted(fabric.links, 'link')} of {to_gbps(fabric.link_bytes_per_s):g} Gb/s",
        format_usd(machine.bill.cost_usd),
        f"down: {', '.join(machine.study.fail)}" if machine.study.fail else "",
    ]
    return " · ".join(filter(None, facts))
