"""`railnet sweep`: a grid of designs, and its Pareto front."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from railnet.options.reading import plain
from railnet.options.study import OPTIONS, Study
from railnet.options.values import as_tuple, spelled
from railnet.progress import counting
from railnet.result import Result
from railnet.sweeping.journal import Journal, point_keys
from railnet.sweeping.points import grid, pareto
from railnet.sweeping.runner import run_points
from railnet.text import sections, table
from traffic.errors import InputError, NoAnswerError
from traffic.output import write_csv
from traffic.units import format_seconds, format_usd, format_watts

_ROWS_SHOWN = 40


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepResult(Result):
    """A row is a point: its number, its swept options, its figures, `error`, and whether it is `pareto`."""

    command = "sweep"
    axes: dict[str, list[Any]]
    rows: list[dict[str, Any]]
    front: list[int]  # cheapest first
    resumed_count: int

    def answer(self) -> dict[str, Any]:
        return {
            "points": self.rows,
            "pareto": [self.rows[at] for at in self.front],
            "resumed": self.resumed_count,
        }

    def resolved(self) -> dict[str, Any]:
        defaults = {name: self.study.get(name) for name in ("prices", "policy", "gap")}
        return defaults | {name: tuple(values) for name, values in self.axes.items()}

    @property
    def command_line(self) -> str:
        needs_file = bool(self.axes) and not self.study.jobs  # jobs have named a file already
        return super().command_line + " --study FILE_WITH_THE_LISTS.toml" * needs_file

    def notes(self) -> tuple[str, ...]:
        failed = [row for row in self.rows if row["error"]]
        warned = [row for row in self.rows if row.get("warnings")]
        tokens = {
            round(row["tokens_per_s"] * row["iteration_s"]) for row in self.rows if row.get("tokens_per_s")
        }
        unlike = (
            "an iteration holds more tokens at some points than at others, so the Pareto front favours small "
            "batches. Compare tokens_per_s, or fix global_batch and seq_len."
        )
        return (
            *[unlike] * (len(tokens) > 1),
            *(
                f"{len(failed)} of the points failed. The first, point {row['point']}: {row['error']}"
                for row in failed[:1]
            ),
            *(
                f"{len(warned)} of the points gave warnings. The first, point {row['point']}: {row['warnings'][0]}"
                for row in warned[:1]
            ),
        )

    def __str__(self) -> str:
        few = len(self.rows) <= _ROWS_SHOWN
        shown = self.rows if few else [self.rows[at] for at in self.front[:_ROWS_SHOWN]]
        lines = [(row["point"], *(_cell(row[name]) for name in self.axes), *_summary(row)) for row in shown]
        return sections(
            f"{len(self.rows):,} points ({self.resumed_count:,} from an earlier run), with {len(self.front):,} on the "
            f"Pareto front of cost, power and iteration time{':' if few else f'. Its {len(shown)} cheapest:'}",
            table(("Point", *self.axes, "Tiers", "Cost", "Power", "Iteration", ""), lines, left=0),
        )


def _summary(row: Mapping[str, Any]) -> tuple[object, ...]:
    if row["error"]:
        return "-", "-", "-", "-", "failed"
    iteration = format_seconds(row["iteration_s"]) if "iteration_s" in row else "-"
    remark = "Pareto" if row["pareto"] else "" if row.get("fits", True) else "does not fit"
    return row["tiers"], format_usd(row["cost_usd"]), format_watts(row["power_w"]), iteration, remark


def _cell(value: object) -> Any:
    if isinstance(value, list):
        return "; ".join(map(spelled, value))
    return spelled(value) if isinstance(value, bool) else value


def _swept(name: str, value: Any) -> Any:
    return str(as_tuple(value)[0]) if name == "fabric" else plain(value)


def _anywhere(study: Study) -> Study:
    """With absolute paths, for workers that run in another folder."""

    def absolute(options: Mapping[str, Any]) -> dict[str, Any]:
        files = {name: options[name] for name in ("model", "catalog") if options.get(name)}
        return {name: os.path.abspath(file) for name, file in files.items() if os.path.exists(file)}

    jobs = tuple({**job, **absolute(job)} for job in study.jobs) if study.jobs else None
    return replace(study, jobs=jobs, **absolute(study.given()))


def run(fixed: Study, axes: Mapping[str, Sequence[Any]]) -> SweepResult:
    for name in axes:
        if name != "jobs" and OPTIONS[name].group in ("own", "output"):
            raise InputError(
                f"{name} is a list, but it says how to run the sweep, not what to try. Give one value."
            )
    studies = grid(fixed, axes)
    located = [_anywhere(study) for study in studies]
    keys = point_keys(located)
    journal = Journal(Path(fixed.out)) if fixed.out else None
    results = {key: journal.done[key] for key in keys if key in journal.done} if journal else {}
    resumed = sum(key in results for key in keys)
    pending = {key: study for key, study in zip(keys, located, strict=True) if key not in results}
    with counting("points", len(results) + len(pending), len(results)) as advance:
        for key, result in run_points(pending, fixed.scheduler, fixed.workers):
            if isinstance(result, Exception):  # not the design's fault, so a later run tries it again
                result = {"error": f"the worker failed: {type(result).__name__}: {result}"}
            elif journal:
                journal.record(key, plain(replace(pending[key], out=None, html=None).given()), result)
            results[key] = result
            advance()

    rows = [
        {"point": at, **{name: _swept(name, getattr(study, name)) for name in axes}, **results[key]}
        for at, (key, study) in enumerate(zip(keys, studies, strict=True))
    ]
    codes = [row.pop("exit_code", None) for row in rows]
    front = pareto(rows)
    for row in rows:
        row["pareto"] = False
    for at in front:
        rows[at]["pareto"] = True
    if fixed.out:
        columns = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
        for file, listed in (("points.csv", rows), ("pareto.csv", [rows[at] for at in front])):
            write_csv(
                Path(fixed.out, file), columns, ([_cell(row.get(name)) for name in columns] for row in listed)
            )
    if all(row["error"] for row in rows):
        raise (InputError if codes[0] == InputError.exit_code else NoAnswerError)(
            f"every point failed. The first: {rows[0]['error']}"
        )
    return SweepResult(
        study=fixed,
        axes={name: [_swept(name, value) for value in values] for name, values in axes.items()},
        rows=rows,
        front=front,
        resumed_count=resumed,
    )
