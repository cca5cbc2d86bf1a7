"""What every fabric offers: counts, wiring and a capacity network, all from one value."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from railnet.fabrics.failures import outage
from railnet.fabrics.spec import FabricSpec
from railnet.fabrics.wiring import Wiring
from routing.network import Network
from traffic.arrays import Floats
from traffic.cluster import Cluster
from traffic.errors import InputError
from traffic.units import to_gbps
from trainsim.accelerator import Accelerator

if TYPE_CHECKING:
    import networkx as nx

MAX_LINKS = 20_000_000  # about 2 GB, with the floor plan


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fabric(ABC):
    """A sized network. Counts are arithmetic; the wiring, network and graph are built on request."""

    spec: FabricSpec
    accelerator: Accelerator
    cluster: Cluster
    link_bytes_per_s: float  # every cable's speed
    warnings: tuple[str, ...] = ()

    @property
    def switches_by_tier(self) -> tuple[int, ...]:
        """Packet switch chassis in service, leaves first."""
        return ()

    @property
    def switches(self) -> int:
        return sum(self.switches_by_tier)

    @property
    def tiers(self) -> int:
        return len(self.switches_by_tier)

    @property
    @abstractmethod
    def links(self) -> int:
        """Cables outside HB domains, those of GPUs included."""

    @property
    @abstractmethod
    def tier_names(self) -> tuple[str, ...]:
        """What the devices of each tier are called, from the GPU side up."""

    @property
    def ocs_ports(self) -> int:
        """Optical circuit switch ports in use."""
        return 0

    @abstractmethod
    def _wire(self) -> Wiring: ...

    @cached_property
    def _wiring(self) -> Wiring:
        return self._wire()

    def wiring(self) -> Wiring:
        """Every device and cable, built once."""
        if self.links > MAX_LINKS:
            raise InputError(
                f"this fabric has {self.links:,} links, but at most {MAX_LINKS:,} are laid out. "
                "Use fewer planes or optical ports, or a larger radix."
            )
        return self._wiring

    @abstractmethod
    def _network(self, wiring: Wiring, cable_bytes_per_s: Floats, hb_bytes_per_s: Floats) -> Network: ...

    def network(self, fail: Iterable[str] = ()) -> Network:
        """Capacities for the router. `fail` names parts that are down, such as "switch:leaf3"."""
        wiring = self.wiring()
        cables = np.full(wiring.cables, self.link_bytes_per_s)
        hb_ports = np.full(self.cluster.gpus, self.accelerator.hb_bytes_per_s, dtype=np.float64)
        if failed := [fail] if isinstance(fail, str) else list(fail):
            down = outage(wiring, failed)
            cables[down.cables] = hb_ports[down.hb_ports] = 0.0
        return self._network(wiring, cables, hb_ports)

    def to_networkx(self) -> "nx.MultiGraph[str]":
        """The port-level graph. Nodes have `kind` gpu, switch or hb; edges have `kind` and `gbps`."""
        return self.wiring().to_networkx(self.accelerator.hb_bytes_per_s)

    def to_dict(self) -> dict[str, Any]:
        return {
            "fabric": self.spec.kind,
            "gpus": self.cluster.gpus,
            "domains": self.cluster.domains,
            "tiers": self.tiers,
            "switches": self.switches,
            "switches_by_tier": list(self.switches_by_tier),
            "links": self.links,
            "link_gbps": to_gbps(self.link_bytes_per_s),
        }

    def __repr__(self) -> str:
        return f"<{self.spec.kind}: {self.cluster.gpus:,} GPUs, {self.tiers} tiers, {self.links:,} links>"


def railed_cluster(spec: FabricSpec, gpus: int, accelerator: Accelerator) -> Cluster:
    size = accelerator.hb_size
    return Cluster(gpus=gpus, hb_size=size, host_size=accelerator.host_size, rails=spec.rails or size)
