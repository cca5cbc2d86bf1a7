"""From a study to what `size` is asked: the limits, the kinds of fabric to choose among, and the matrices."""

from dataclasses import replace

from railnet.design.machine import Machine, machines
from railnet.design.sources import load_matrix
from railnet.options.study import Study
from railnet.sizing.search import Limits
from railnet.sizing.shapes import switched
from traffic.errors import InputError
from traffic.matrix import TrafficMatrix

CAPS = ("budget_usd", "power_cap_w", "max_tiers")


def limits_of(study: Study) -> Limits:
    if study.get("max_slowdown") < 0:
        raise InputError(
            f"max_slowdown is {study.max_slowdown:g}, but it is a fraction from 0. Try 0.01 for 1%."
        )
    caps = {name: value for name, value in study.given().items() if name in CAPS}
    for name, value in caps.items():
        if value <= 0:
            raise InputError(f"{name} is {value:g}, but it must be above 0. Raise it, or leave it out.")
    return Limits(max_slowdown=study.get("max_slowdown"), **caps)


def templates_of(study: Study, least_gpus: int) -> list[Machine]:
    """One machine for each kind that the answer may be."""
    kinds = ("rail-only",) if study.cross_rail_gbps else ("rail-only", "rail-optimized")
    # Wide leaves can be built only once the search has tapered their uplinks.
    built = machines(replace(study, leaf_ports=None), default=kinds, least_gpus=least_gpus)
    found = [each.changed(leaf_ports=each.study.leaf_ports or study.leaf_ports) for each in built]
    grounds = {(switched(each).cluster, repr(each.accelerator), each.fabric.spec.pod_size) for each in found}
    if len(grounds) > 1:
        raise InputError(
            f"the fabrics {', '.join(each.label for each in found)} differ in their GPUs, rails or pods, but "
            "`size` chooses for one cluster. Pick one with --fabric."
        )
    for name in (name for each in found for name in each.study.fail or ()):
        if name.startswith(("switch", "cable")):
            raise InputError(
                f"fail is {name!r}, but `size` has yet to choose that part. Fail a NIC or a rail."
            )
    return found


def matrices_of(study: Study) -> tuple[dict[str, TrafficMatrix], tuple[str, ...]]:
    found: dict[str, TrafficMatrix] = {}
    notes: tuple[str, ...] = ()
    for number, given in enumerate(study.matrices or (), start=1):
        name = given if isinstance(given, str) else f"matrix {number}"
        found[name], more = load_matrix(given, study.gpus)
        notes += more
    return found, notes
