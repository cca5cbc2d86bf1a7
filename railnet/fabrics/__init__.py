"""Fabric generators. One `Fabric` value yields the counts, the wiring and the capacity network."""

from dataclasses import replace

from railnet.fabrics.fabric import Fabric
from railnet.fabrics.optical import OpticalFabric, build_optical
from railnet.fabrics.spec import KINDS, SWITCHED_KINDS, TORUS_KINDS, FabricSpec
from railnet.fabrics.switched import SwitchedFabric, build_switched
from railnet.fabrics.torus import TorusFabric, build_torus
from railnet.fabrics.wiring import Wiring
from traffic.errors import InputError
from traffic.matrix import TrafficMatrix
from trainsim.accelerator import Accelerator

__all__ = [
    "KINDS",
    "SWITCHED_KINDS",
    "TORUS_KINDS",
    "Fabric",
    "FabricSpec",
    "OpticalFabric",
    "SwitchedFabric",
    "TorusFabric",
    "Wiring",
    "build_fabric",
]


def build_fabric(
    spec: FabricSpec, gpus: int | None, accelerator: Accelerator, traffic: TrafficMatrix | None = None
) -> Fabric:
    """Size a fabric. A torus with a shape needs no `gpus`; only optical rails read `traffic`."""
    warnings = [f"{name} does not apply to a {spec.kind} fabric, which ignores it." for name in spec.unused()]
    shaped, spec = bool(spec.shape), spec.without_unused()
    fabric: Fabric
    if spec.kind in TORUS_KINDS:
        fabric = build_torus(spec, gpus, accelerator)
    elif gpus is None:
        other = ", or for that shape use fabric torus" * shaped
        raise InputError(f"a {spec.kind} fabric needs a size. Give gpus, such as 16384{other}.")
    elif spec.kind in SWITCHED_KINDS:
        fabric = build_switched(spec, gpus, accelerator)
    else:
        fabric = build_optical(spec, gpus, accelerator, traffic)
    cluster = fabric.cluster
    if accelerator.hb_topology == "torus" and spec.kind not in TORUS_KINDS:
        warnings.append(
            f"{accelerator.name} chips form a torus, but a {spec.kind} fabric takes a domain for a switch."
        )
    if (spec.shape or "").lower().startswith("v4") and accelerator.hb_topology != "torus":
        warnings.append(
            f"{spec.shape} gives only the shape: the chips are {accelerator.name}. For TPUs, use accelerator tpu-v4."
        )
    if cluster.empty_slots and cluster.domains > 1:
        warnings.append(
            f"{cluster.gpus:,} GPUs need {cluster.domains:,} HB domains of {cluster.hb_size}, "
            f"which leaves {cluster.empty_slots} slots empty."
        )
    return replace(fabric, warnings=(*warnings, *fabric.warnings))
