"""The commands, and the options that each takes."""

from dataclasses import dataclass

from railnet.options.study import CLUSTER, FABRIC, JOB, PRICES, ROUTING, names_in

_DESIGN = (*names_in(CLUSTER, FABRIC, PRICES, JOB, ROUTING), "jobs")
_MATRIX = ("matrix", "pattern", "bytes")
_CAPS = ("budget_usd", "power_cap_w", "max_tiers")


@dataclass(frozen=True)
class Command:
    help: str
    options: tuple[str, ...]
    positional: str = ""  # the option that needs no flag


COMMANDS = {
    "compare": Command("price and time a job on several fabrics", (*_DESIGN, "html")),
    "fabric": Command("size and price one fabric, or export it", (*_DESIGN, "export", "out", "html")),
    "estimate": Command("time one job on one fabric", (*_DESIGN, "html")),
    "traffic": Command("who sends how much to whom", (*_DESIGN, *_MATRIX, "out", "html"), "matrix"),
    "route": Command("how long a matrix takes on a fabric", (*_DESIGN, *_MATRIX, "paths", "html"), "matrix"),
    "plan": Command("find the fastest layouts that fit", (*_DESIGN, "top", "html")),
    "size": Command(
        "find the cheapest switches for some jobs or matrices",
        (*_DESIGN, "matrices", "pattern", "bytes", "max_slowdown", *_CAPS, "html"),
        "matrices",
    ),
    "sweep": Command("run a grid of options from a study", (*_DESIGN, "out", "scheduler", "workers", "html")),
    "faults": Command("what failures cost", (*_DESIGN, "trials", "spare_hosts", "html")),
    "validate": Command("predict measured runs", ("runs", "catalog", "html"), "runs"),
    "calibrate": Command(
        "fit constants to nccl-tests logs or measured runs",
        (
            "measurements",
            "holdout",
            *(name for name in names_in(CLUSTER) if name != "gpus"),
            "catalog",
            "out",
        ),
        "measurements",
    ),
    "catalog": Command("list parts, models and presets", ("catalog",)),
    "view": Command("draw one fabric or matrix", (*_DESIGN, *_MATRIX, "html"), "matrix"),
}
