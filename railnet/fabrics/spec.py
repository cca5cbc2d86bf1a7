"""What a user asks of a fabric, before it is sized."""

import math
from dataclasses import dataclass, replace
from typing import Self

from traffic.errors import InputError, choose
from traffic.units import MAX_GPUS

SWITCHED_KINDS = ("rail-only", "rail-optimized", "fat-tree")
TORUS_KINDS = ("mesh", "torus", "twisted-torus")
KINDS = (*SWITCHED_KINDS, *TORUS_KINDS, "optical-rails")
ALIASES = {"clos": "rail-optimized"}

_CLOS_FIELDS = (
    *("radix", "spine_radix", "switch", "oversubscription", "planes", "pod_size"),
    *("leaf_ports", "group_leaves", "spare_switches"),
)
_KINDS_OF_FIELD = {
    **dict.fromkeys(_CLOS_FIELDS, SWITCHED_KINDS),
    **dict.fromkeys(("shape", "link_gbps"), TORUS_KINDS),
    **dict.fromkeys(("optical_ports", "join_rails"), ("optical-rails",)),
    **dict.fromkeys(("rails", "rack_gpus"), (*SWITCHED_KINDS, "optical-rails")),
    "cross_rail_gbps": ("rail-only",),
}
_RANGES = {
    "radix": (2, 65_536),
    "spine_radix": (2, 65_536),
    "rails": (1, MAX_GPUS),
    "oversubscription": (1, MAX_GPUS),
    "cross_rail_gbps": (0, 1_000_000),
    "planes": (1, 16),
    "pod_size": (1, MAX_GPUS),
    "leaf_ports": (1, 65_536),
    "group_leaves": (2, 65_536),
    "spare_switches": (0, MAX_GPUS),
    "rack_gpus": (1, MAX_GPUS),
    "link_gbps": (0.001, 1_000_000),
    "optical_ports": (1, 16),
}
_FRACTIONAL = ("oversubscription", "cross_rail_gbps", "link_gbps")


def fabric_kind(name: str) -> str:
    """The kind that `name` or its alias spells."""
    kind = choose("fabric", name, (*KINDS, *ALIASES))
    return ALIASES.get(kind, kind)


@dataclass(frozen=True, kw_only=True)
class FabricSpec:
    """The fabric options. One spec may serve several kinds: each kind reads the fields that apply to it."""

    kind: str = "rail-only"
    radix: int = 64  # switch ports at the link's speed
    spine_radix: int | None = None  # the same above the leaves, for chassis switches; default: radix
    switch: str | None = None  # the catalog switch to bill where its radix fits; default: the first that does
    rails: int | None = None  # default: one for each slot of a domain
    oversubscription: float = 1.0  # of the top tier, or between pods
    cross_rail_gbps: float = 0.0  # per GPU, through a thin spine above complete rails
    planes: int = 1
    pod_size: int | None = None  # GPUs under one full Clos
    leaf_ports: int | None = None  # leaf ports that face GPUs; default: half the radix
    group_leaves: int | None = None  # leaves under one set of spines; more leaves force a third tier
    spare_switches: int = 0  # unpowered leaves in stock
    rack_gpus: int | None = None  # default: the catalog's figure for the accelerator
    shape: str | None = None
    link_gbps: float | None = None  # one torus link; default: the HB bandwidth over a chip's links
    optical_ports: int = 4  # per NIC
    join_rails: bool = False  # whether optical circuits may connect different rails

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", fabric_kind(self.kind))
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is None:
                continue
            whole = name not in _FRACTIONAL
            if not least <= value <= most or (whole and value != int(value)):
                nearest = least if math.isnan(value) else min(max(value, least), most)
                raise InputError(
                    f"{name} is {value}, but it must be a {'whole ' * whole}number from {least:,} to "
                    f"{most:,}. The nearest that can be built is {round(nearest) if whole else nearest}."
                )
            if whole:
                object.__setattr__(self, name, int(value))

    def inapplicable(self) -> tuple[str, ...]:
        """The fields that mean nothing to this kind."""
        return tuple(name for name, kinds in _KINDS_OF_FIELD.items() if self.kind not in kinds)

    def unused(self) -> tuple[str, ...]:
        """Those of them that are set."""
        return tuple(name for name in self.inapplicable() if getattr(self, name) != getattr(FabricSpec, name))

    def without_unused(self) -> Self:
        return replace(self, **{name: getattr(FabricSpec, name) for name in self.unused()})
