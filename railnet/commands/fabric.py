"""`railnet fabric`: size and price one fabric."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from railnet.design.design import design
from railnet.design.jobs import has_job
from railnet.design.machine import Machine, one_machine
from railnet.exports import export
from railnet.options.study import Study
from railnet.result import Result
from railnet.text import sections, table
from traffic.errors import InputError
from traffic.units import format_usd, format_watts

if TYPE_CHECKING:
    import networkx as nx

_DIRECT_ROWS = {
    "diameter": "Diameter",
    "mean_hops": "Mean hops",
    "bisection_links": "Bisection, links",
    "ocs_ports": "Circuit switch ports",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FabricResult(Result):
    command = "fabric"
    machine: Machine
    extra_notes: tuple[str, ...] = ()

    def to_networkx(self) -> "nx.MultiGraph[str]":
        """The port-level graph: one node a device or HB domain, one edge a cable."""
        return self.machine.fabric.to_networkx()

    def answer(self) -> dict[str, Any]:
        machine = self.machine
        return {
            "name": machine.label,
            **machine.fabric.to_dict(),
            **machine.bill.to_dict(),
            "ownership": machine.ownership.to_dict(),
        }

    def resolved(self) -> dict[str, Any]:
        return {"fabric": self.machine.study.fabric, **self.machine.resolved()}

    def notes(self) -> tuple[str, ...]:
        return (*self.machine.fabric.warnings, *self.machine.bill.warnings, *self.extra_notes)

    def fabric_rows(self) -> dict[str, str]:
        machine, facts = self.machine, self.machine.fabric.to_dict()
        by_tier = facts["switches_by_tier"]
        rows = {
            "Tiers": str(facts["tiers"]),
            "Switches": f"{facts['switches']:,}",
            **({"  by tier": " / ".join(f"{count:,}" for count in by_tier)} if len(by_tier) > 1 else {}),
            "Links": f"{facts['links']:,}",
        }
        if "shape" in facts:
            rows["Shape"] = "x".join(map(str, facts["shape"]))
        rows |= {
            label: f"{facts[key]:,.6g}" for key, label in _DIRECT_ROWS.items() if facts.get(key) is not None
        }
        return rows | {
            "Network cost": format_usd(machine.bill.cost_usd),
            "Network power": format_watts(machine.bill.power_w),
            f"{machine.ownership.years:g}-year cost, with GPUs": format_usd(machine.ownership.total_usd),
        }

    def __str__(self) -> str:
        bill = self.machine.bill
        lines = [
            (
                line.place,
                line.item,
                f"{line.quantity:,}",
                format_usd(line.unit_usd) + "*" * line.assumed,
                format_usd(line.cost_usd),
                format_watts(line.power_w),
            )
            for line in bill.lines
        ]
        lengths = ", ".join(f"{place} {length_m:.0f} m" for place, length_m in bill.mean_length_m)
        return sections(
            describe_cluster(self.machine),
            table(("", self.machine.label), self.fabric_rows().items()),
            table(("Place", "Item", "Quantity", "Each", "Cost", "Power"), lines, left=2),
            f"Prices: {bill.prices}; * marks an assumption, not a quote."
            + (f"\nRack units: {bill.rack_units:,}. Mean cable lengths: {lengths}." if lengths else ""),
        )


def describe_cluster(machine: Machine) -> str:
    given = machine.resolved()
    text = f"{machine.gpus:,} {given['accelerator']} GPUs"
    if "nic" not in machine.fabric.tier_names:
        return text
    rates = f"HB {given['hb_gbps']:g} Gb/s and NIC {given['nic_gbps']:g} Gb/s a GPU"
    return f"{text} in HB domains of {given['hb_size']}; {rates}"


def run(study: Study) -> FabricResult:
    if bool(study.export) != bool(study.out):
        raise InputError(
            "export and out go together, but only one was given. Use --export cables --out cables.csv."
        )
    machine = one_machine(study)
    if machine.fabric.spec.kind == "optical-rails" and has_job(study):
        machine = design(machine).machine
    notes: tuple[str, ...] = ()
    if study.fail:
        _ = machine.network  # checks the names
        notes = ("failures change no bill and no export.",)
    if study.export and study.out:
        notes += export(machine.fabric, study.export, study.out, machine.prices)
    return FabricResult(study=study, machine=machine, extra_notes=notes)
