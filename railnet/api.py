"""One function for each command. Each takes the command's options by name, and `study=` for a study file."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from railnet.options.commands import COMMANDS
from railnet.options.reading import blaming, read_axes
from railnet.options.study import Study
from traffic.errors import InputError
from traffic.output import check_writable

if TYPE_CHECKING:
    from railnet.result import Result
    from traffic.matrix import TrafficMatrix

File = str | os.PathLike[str]


def _run(command: str, study: File | None, options: dict[str, Any]) -> "Result":
    axes = read_axes(study, options, COMMANDS[command].options, lists=command == "sweep")
    fixed = Study(**{name: values[0] for name, values in axes.items() if len(values) == 1})
    for output in (fixed.html, fixed.paths, None if command == "sweep" else fixed.out):
        if output:
            check_writable(output)
            _check_not_read(output, study, fixed)
    run = importlib.import_module(f"railnet.commands.{command}").run
    swept = {name: values for name, values in axes.items() if len(values) > 1}
    with blaming(study, options):
        result: Result = run(fixed, swept) if command == "sweep" else run(fixed)
    if fixed.html:
        result.write_html(fixed.html)
    return result


def _check_not_read(output: str, study: File | None, fixed: Study) -> None:
    several = (*(fixed.matrices or ()), *(fixed.measurements or ()), *(fixed.holdout or ()))
    for read in (study, fixed.matrix, fixed.model, fixed.catalog, fixed.runs, *several):
        if isinstance(read, str | os.PathLike) and os.path.realpath(read) == os.path.realpath(output):
            raise InputError(
                f"cannot write {output}, which is also an input and would be lost. Give another file."
            )


def compare(*, study: File | None = None, **options: Any) -> "Result":
    """Price and time a job on several fabrics: by default rail-optimized, then rail-only.

    compare(model="llama3-405b", gpus=16384, fabric=["clos", "rail-only:radix=128"]).fabrics[1].cost_saving
    """
    return _run("compare", study, options)


def fabric(fabric: str | None = None, *, study: File | None = None, **options: Any) -> "Result":
    """Size and price one fabric. The result's `to_networkx()` is its port-level graph."""
    return _run("fabric", study, options | _named("fabric", fabric))


def estimate(*, study: File | None = None, **options: Any) -> "Result":
    """Time one job on one fabric, and say whether stock NCCL runs it."""
    return _run("estimate", study, options)


def traffic(
    matrix: "TrafficMatrix | File | None" = None, *, study: File | None = None, **options: Any
) -> "Result":
    """Statistics of a matrix, or of one iteration of a job. The result's `matrix` is a TrafficMatrix."""
    return _run("traffic", study, options | _named("matrix", matrix))


def route(
    matrix: "TrafficMatrix | File | None" = None, *, study: File | None = None, **options: Any
) -> "Result":
    """How long a matrix takes on a fabric, by bandwidth alone, with a lower bound."""
    return _run("route", study, options | _named("matrix", matrix))


def plan(*, study: File | None = None, **options: Any) -> "Result":
    """The fastest layouts that fit in memory. Options that are given stay fixed."""
    return _run("plan", study, options)


def size(*matrices: "TrafficMatrix | File", study: File | None = None, **options: Any) -> "Result":
    """The cheapest switched fabric within `max_slowdown` of a full Clos, for jobs or matrices."""
    return _run("size", study, options | _named("matrices", matrices or None))


def sweep(*, study: File | None = None, **options: Any) -> "Result":
    """Evaluate every combination of the options that are lists, and find the Pareto front."""
    return _run("sweep", study, options)


def faults(*, study: File | None = None, **options: Any) -> "Result":
    """What each class of failure does to a job, and the goodput that follows."""
    return _run("faults", study, options)


def validate(runs: File | None = None, *, study: File | None = None, **options: Any) -> "Result":
    """Predict a table of measured runs: by default the shipped one."""
    return _run("validate", study, options | _named("runs", runs))


def calibrate(*measurements: File, study: File | None = None, **options: Any) -> "Result":
    """Fit constants to nccl-tests logs or measured runs; `out=` writes them as a catalog file."""
    return _run("calibrate", study, options | _named("measurements", measurements or None))


def catalog(*, study: File | None = None, **options: Any) -> "Result":
    """The accelerators, switches, optics, prices, models, stacks and presets that are known."""
    return _run("catalog", study, options)


def view(
    matrix: "TrafficMatrix | File | None" = None, *, study: File | None = None, **options: Any
) -> "Result":
    """Draw a matrix or a job's traffic if one is given, else a fabric. See the result's `figures()`."""
    return _run("view", study, options | _named("matrix", matrix))


def _named(name: str, value: object) -> dict[str, object]:
    return {} if value is None else {name: value}
