"""A comparison in words: what a design saves, how much slower it is, and why."""

from railnet.bill import BreakEven
from railnet.design.design import Design
from railnet.design.machine import Machine
from railnet.text import percent
from traffic.statistics import bytes_by_place
from traffic.units import format_seconds, format_usd, format_watts

_SAME = 0.0005  # a difference that rounds to 0.0%


def savings(machine: Machine, baseline: Machine) -> tuple[float, float]:
    """The shares of the baseline's network cost and power that `machine` saves."""
    ours, theirs = machine.bill, baseline.bill
    return (
        1 - ours.cost_usd / theirs.cost_usd if theirs.cost_usd else 0.0,
        1 - ours.power_w / theirs.power_w if theirs.power_w else 0.0,
    )


def verdict(design: Design, baseline: Design) -> str:
    return (
        f"{design.machine.label} {_money(design.machine, baseline.machine)}, and {_speed(design, baseline)}."
    )


def _money(machine: Machine, baseline: Machine) -> str:
    cost, power = savings(machine, baseline)
    ours, theirs = machine.fabric, baseline.fabric
    usd, watts = baseline.bill.cost_usd - machine.bill.cost_usd, baseline.bill.power_w - machine.bill.power_w
    if not (ours.tiers and theirs.tiers):
        why = f"it has {ours.switches:,} switches and {ours.links:,} links, "
        why += f"not {theirs.switches:,} and {theirs.links:,}"
    elif ours.tiers != theirs.tiers:
        why = f"it needs {ours.tiers} switch tier{'s' * (ours.tiers > 1)}, not {theirs.tiers}"
    elif (ours.switches, ours.links) != (theirs.switches, theirs.links):
        why = f"it has the same tiers but {ours.switches:,} switches, not {theirs.switches:,}"
    elif abs(cost) < _SAME:
        why = "no tier is dropped"
    else:
        why = "no tier is dropped and only its parts and cable lengths differ"
    if abs(cost) < _SAME:
        return f"saves nothing against {baseline.label}, because {why}"
    amount = f"{format_usd(abs(usd))} ({percent(abs(cost))})"
    energy = f"{format_watts(abs(watts))} ({percent(abs(power))})"
    if cost > 0:
        change = f"saves {amount} and {energy}" if power >= 0 else f"saves {amount} but draws {energy} more"
        return f"{change} against {baseline.label}, because {why}"
    draws = f"draws {energy} {'less' if power > 0 else 'more'}"
    return f"costs {amount} more and {draws} than {baseline.label}, because {why}"


def _speed(design: Design, baseline: Design) -> str:
    slowdown, machine = design.slowdown(baseline), design.machine
    places = bytes_by_place(design.matrix, machine.fabric.cluster)
    crossing = places["cross_rail"] / (sum(places.values()) or 1)
    rails = machine.fabric.spec.kind == "rail-only"
    if abs(slowdown) < _SAME:
        if not rails:
            return "is just as fast, because neither fabric holds the job back more than the other"
        if not crossing:
            return "is no slower, because every byte stays inside an HB domain or on one rail"
        return (
            f"is no slower, because the {_small(crossing)} of bytes that cross rails find room on other links"
        )
    ours, theirs = max(
        ((mine.estimate, other.estimate) for mine, other in zip(design.jobs, baseline.jobs, strict=True)),
        key=lambda pair: pair[0].iteration_s / pair[1].iteration_s,
    )
    sign = 1 if slowdown > 0 else -1
    change_s = {
        cause: sign * (time_s - theirs.breakdown_s.get(cause, 0))
        for cause, time_s in ours.breakdown_s.items()
    }
    cause = max(change_s, key=change_s.__getitem__)
    why = f"its exposed {cause} time is {format_seconds(max(change_s[cause], 0))} {'longer' if sign > 0 else 'shorter'}"
    if ours.layout != theirs.layout:
        why += " in its own best layout"
    if rails and crossing and sign > 0:
        why += f" ({_small(crossing)} of bytes cross rails)"
    return f"is {percent(abs(slowdown))} {'slower' if sign > 0 else 'faster'}, mainly because {why}"


def _small(share: float) -> str:
    return f"{share * 100:.2g}%" if share < 0.01 else percent(share)


def flip_sentence(design: Design, baseline: Design, flips: BreakEven) -> str:
    """Which design does the same work for less over the cluster's life, and what would change that."""
    ours, theirs, slowdown = design.machine.ownership, baseline.machine.ownership, design.slowdown(baseline)
    change = ours.total_usd * (1 + slowdown) / theirs.total_usd - 1 if theirs.total_usd else 0.0
    lead = f"Over {ours.years:g} years, GPUs included, the same work costs"
    if abs(change) < _SAME:
        return f"{lead} the same on both."
    turns = [f"at a slowdown of {percent(flips.slowdown)}"]
    if flips.gpu_usd is not None:
        turns.append(f"with GPUs at {format_usd(flips.gpu_usd)}")
    if (factor := flips.price_factors["network"]) is not None:
        turns.append(f"with network prices {factor:.2g} times these")
    return (
        f"{lead} {percent(abs(change))} {'more' if change > 0 else 'less'}; that flips {', or '.join(turns)}."
    )
