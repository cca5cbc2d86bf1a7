"""What a machine's kind of fabric costs at other cluster sizes."""

from bisect import bisect_left
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from railnet.bill import price
from railnet.design.machine import Machine
from railnet.fabrics import Fabric, SwitchedFabric, build_fabric
from traffic.errors import InputError

# Pricing lays every cable, so the curve passes the machine's own size only while that is cheap.
_AHEAD, _LEAST_REACH, _MOST_REACH = 4, 4096, 32768


class Point(NamedTuple):
    gpus: int
    tiers: int
    cost_usd: float


def growth(machine: Machine) -> list[Point]:
    """Doublings of a domain, and the sizes around each added tier. A direct fabric has only its own size."""
    own = Point(machine.gpus, machine.fabric.tiers, machine.bill.cost_usd)
    if not isinstance(machine.fabric, SwitchedFabric):
        return [own]
    size = machine.fabric.cluster.hb_size
    reach = max(machine.gpus, min(max(_AHEAD * machine.gpus, _LEAST_REACH), _MOST_REACH))

    @cache
    def built(domains: int) -> Fabric | None:
        try:
            return build_fabric(machine.fabric.spec, domains * size, machine.accelerator)
        except InputError:  # such as more than four tiers
            return None

    def tiers(domains: int) -> int:
        return fabric.tiers if (fabric := built(domains)) else 0

    most = max(1, reach // size)
    grid = sorted({2**power for power in range(most.bit_length()) if 2**power * size >= 32} | {most})
    counts = set(grid)
    for low, high in pairwise(grid):
        if 0 < tiers(low) < tiers(high):
            # With the usual radixes a tier fills exactly at a doubling, which spares the search.
            last = low
            if tiers(low + 1) == tiers(low):
                last += bisect_left(range(low + 1, high), True, key=lambda at: tiers(at) > tiers(low))
            counts |= {last, last + 1}
    points = {own.gpus: own}
    for count in counts:
        if count * size not in points and (fabric := built(count)):
            try:
                points[count * size] = Point(
                    count * size, fabric.tiers, price(fabric, machine.prices).cost_usd
                )
            except InputError:  # such as a cable that no optics reach
                continue
    return sorted(points.values())
