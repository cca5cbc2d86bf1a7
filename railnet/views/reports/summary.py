"""The headline figures of a report, and what a reader must know before trusting them."""

from collections.abc import Sequence

from railnet.commands.compare import Compared
from railnet.commands.estimate import EstimateResult
from railnet.commands.fabric import describe_cluster
from railnet.design.design import Design
from railnet.design.machine import Machine
from railnet.result import Result
from railnet.text import percent
from railnet.views.content import Caveat, Tile
from railnet.views.theme import counted
from traffic.units import format_bytes, format_seconds, format_usd, format_watts

_MAX_WARNINGS = 6


def _job_name(design: Design) -> str:
    if len(design.workloads) > 1:
        return counted(len(design.workloads), "job")
    workload = design.machine.study.workload
    return str(design.inputs.get("model") or (workload.kind if workload else next(iter(design.workloads))))


def layout_name(design: Design) -> str:
    layout = design.estimate.layout
    degrees = [
        f"{key.upper()}{layout[key]}" for key in ("tp", "cp", "ep", "pp", "dp") if layout.get(key, 1) != 1
    ]
    return " ".join(degrees)


def cluster_name(machine: Machine) -> str:
    return counted(machine.gpus, f"{machine.accelerator.name} GPU")


def job_title(design: Design) -> str:
    return f"{_job_name(design)} on {cluster_name(design.machine)}"


def job_subtitle(designs: Sequence[Design]) -> str:
    layouts = [
        (design.machine.label, layout_name(design) + " (chosen by search)" * design.searched)
        for design in designs
        if len(design.workloads) == 1 and layout_name(design)
    ]
    differ = len({layout for _, layout in layouts}) > 1
    lines = [describe_cluster(design.machine) for design in designs]
    lines += [f"Layout on {name}: {layout}" if differ else f"Layout: {layout}" for name, layout in layouts]
    return ". ".join(dict.fromkeys(lines)) + "."


def fabric_tiles(machine: Machine) -> list[Tile]:
    bill, fabric = machine.bill, machine.fabric
    switches = Tile(f"{fabric.switches:,}", "Switches", f"in {counted(fabric.tiers, 'tier')}")
    return [
        Tile(format_usd(bill.cost_usd), "Network cost", f"{format_usd(bill.cost_usd / machine.gpus)} a GPU"),
        Tile(format_watts(bill.power_w), "Network power", f"{bill.power_w / machine.gpus:,.0f} W a GPU"),
        *([switches] if fabric.tiers else []),
        Tile(f"{fabric.links:,}", "Links", "outside HB domains"),
    ]


def job_tiles(design: Design) -> list[Tile]:
    if len(design.jobs) > 1:
        return [
            Tile(
                format_seconds(job.estimate.iteration_s),
                f"Iteration of {job.name}",
                f"{format_seconds(job.alone_s)} alone",
            )
            for job in design.jobs[:4]
        ]
    estimate = design.estimate
    rate = f"{estimate.tokens_per_s:,.0f} tokens/s" if estimate.tokens_per_s else ""
    capacity = format_bytes(design.machine.accelerator.memory_bytes)
    return [
        Tile(format_seconds(estimate.iteration_s), "Iteration time", rate),
        *([Tile(percent(estimate.mfu), "MFU", "of the GPUs' peak rate")] if estimate.mfu else []),
        Tile(
            format_bytes(estimate.memory_bytes),
            "Memory a GPU",
            f"{'of' if estimate.fits else 'too much for'} {capacity}",
        ),
    ]


def saving_tiles(entry: Compared) -> list[Tile]:
    """The entry against its baseline."""
    ours, theirs = entry.machine, entry.baseline.machine

    def saved(what: str, share: float, before: str, after: str) -> Tile:
        return Tile(percent(abs(share)), f"{what} {'added' if share < 0 else 'saved'}", f"{before} → {after}")

    owned = theirs.ownership.total_usd, ours.ownership.total_usd
    times = " → ".join(format_seconds(each.estimate.iteration_s) for each in (entry.baseline, entry.design))
    return [
        saved(
            "Network cost",
            entry.cost_saving,
            format_usd(theirs.bill.cost_usd),
            format_usd(ours.bill.cost_usd),
        ),
        saved(
            "Network power",
            entry.power_saving,
            format_watts(theirs.bill.power_w),
            format_watts(ours.bill.power_w),
        ),
        Tile(
            percent(abs(entry.slowdown)),
            "Faster by" if entry.slowdown < -0.0005 else "Slowdown",
            f"{times} an iteration" if len(entry.design.jobs) == 1 else "of the worst-hit job",
        ),
        saved(
            f"{ours.ownership.years:g}-year cluster cost",
            1 - owned[1] / (owned[0] or 1),
            *map(format_usd, owned),
        ),
    ]


def job_caveats(entries: Sequence[EstimateResult]) -> list[Caveat]:
    band = max(entry.design.estimate.error_band or 0 for entry in entries)
    accuracy = (
        f"Times are predictions, good to about {percent(band, 0)} in nine cases of ten."
        if band
        else "Times are predictions that no measured run of this workload has checked."
    )
    policy = entries[0].machine.routing.policy
    return [
        *_nccl_caveats(entries),
        Caveat("Error band", f"{accuracy} Traffic is routed under the {policy} policy."),
        price_caveat([entry.machine for entry in entries]),
    ]


def _nccl_caveats(entries: Sequence[EstimateResult]) -> list[Caveat]:
    found, running = [], []
    for entry in entries:
        stock, name = entry.readiness, entry.machine.label
        if not stock.runs:
            remedies = f" It runs with: {'; or '.join(stock.remedies)}." if stock.remedies else ""
            text = f"Stock NCCL does not run this on {name}. {' '.join(stock.problems)}{remedies}"
            found.append(Caveat("NCCL readiness", text, serious=True))
        elif stock.iteration_s is not None:
            needs = ", with the settings listed under Details" * bool(stock.settings)
            running.append(f"on {name} in {format_seconds(stock.iteration_s)}{needs}")
    notes = " ".join(dict.fromkeys(entry.readiness.note for entry in entries))
    runs = f"Stock NCCL runs an iteration {'; '.join(running)}. " if running else ""
    return [*found, Caveat("NCCL readiness", runs + notes)] if running or not found else found


def price_caveat(machines: Sequence[Machine]) -> Caveat:
    lines = [line for machine in machines for line in machine.bill.lines]
    assumed, name = [line for line in lines if line.assumed], machines[0].bill.prices
    if not assumed:
        return Caveat(
            "Prices", f"Every network price ({name}) has a source in the catalog. None is a quote to you."
        )
    share = sum(line.cost_usd for line in assumed) / (sum(line.cost_usd for line in lines) or 1)
    items = "; ".join(dict.fromkeys(line.item for line in assumed))
    return Caveat(
        "Prices",
        f"{percent(share, 0)} of the network cost rests on {name} prices that are assumptions, "
        f"not quotes: {items}. "
        "A catalog file takes your own.",
    )


def warning_caveats(result: Result) -> list[Caveat]:
    warnings = result.warnings
    if len(warnings) > _MAX_WARNINGS:
        rest = len(warnings) - _MAX_WARNINGS + 1
        warnings = [*warnings[: _MAX_WARNINGS - 1], f"{rest} more are in the command's --json output."]
    return [Caveat("Warning", warning, serious=True) for warning in warnings]
