"""Measured collective times from the output of nccl-tests, as text (old and new builds) or JSON."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from traffic.errors import InputError
from traffic.files.text import parse_json, read_text
from traffic.units import MAX_GPUS

MAX_LOG_BYTES = 100_000_000

# Each collective, and how its name is spelled in programs and file names.
_OPS = {
    "all_reduce": "all.?reduce",
    "all_gather": "all.?gather",
    "reduce_scatter": "reduce.?scatter",
    "all_to_all": "all.?to.?all",
    "shift": "send.?recv",
    **{name: name for name in ("broadcast", "reduce", "gather", "scatter", "hypercube")},
}
_OP_NAME = re.compile("|".join(f"(?P<{op}>{spelling})" for op, spelling in _OPS.items()), re.IGNORECASE)
_PROGRAM = re.compile(f"(?:{_OP_NAME.pattern})_perf")
_NOISE = re.compile(r"\[\d+,\d+\](?:\[[^\]\n]{0,80}\])?<std(?:out|err)>:|\x1b\[[0-9;]*m")
_DEBUG = re.compile(r":\d+:\d+ \[\d+\] (?:\S{1,80} )?NCCL (?:INFO|WARN)")
_RANK = re.compile(
    r"Rank +(\d{1,9}) +(?:Group +(\d{1,9}) +)?Pid +\d+ +on +(\S+) +device +\d+ +\[[^\]]*\] *(.*)"
)
_TYPES = r"u?int\d*|char|half|float\w*|double|bfloat\d*|b?fp?\d\w*"
_ROW = re.compile(rf"(?<![\w.,+-])(\d{{1,18}}) +(\d{{1,18}}) +({_TYPES})\b(?: +(?!nan|inf)([a-z]+)\b)?(.*)")
_NUMBER = re.compile(r"-?\d{1,18}(?:\.\d*)?(?:[eE][-+]?\d\d?)?")


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One out-of-place result. `op` is a collective's name ("shift" for sendrecv), or "unknown"."""

    op: str
    gpus: int  # in one group
    gpus_per_host: int  # of that group, on its fullest host
    groups: int  # that ran at once
    device: str
    bytes: int  # the whole buffer
    time_s: float
    line: int  # in a JSON file, the result's number


@dataclass(frozen=True, kw_only=True)
class _Row:
    line: int
    bytes: int
    count: int
    redop: str
    rooted: bool
    time_us: float
    algbw: float  # GB/s
    busbw: float
    wrong: tuple[str, ...]  # the check's column out of place, then in place

    @property
    def consistent(self) -> bool:
        """algbw is size / time, as far as the printed digits show."""
        return (
            self.time_us > 0 and abs(self.bytes / self.time_us / 1e3 - self.algbw) <= 0.06 * self.algbw + 0.01
        )


@dataclass(kw_only=True)
class _Test:
    name: str = ""  # the program's, from its own banner or from a command line above it
    heading: str = "redop root"
    ranks: dict[int, tuple[int, str, str]] = field(default_factory=dict)  # group, host and device
    rows: list[_Row] = field(default_factory=list)


def read_log(path: str | os.PathLike[str]) -> tuple[tuple[Sample, ...], tuple[str, ...]]:
    """A sample for each result row of non-zero size, and warnings."""
    path = Path(path)
    text = read_text(path, MAX_LOG_BYTES)
    notes: list[tuple[int, str]] = []
    tests = [_json_test(path, text)] if re.match(r'\s*\{\s*"', text) else list(_text_tests(text, notes))
    samples = [sample for test in tests if test.rows for sample in _samples(test, path, notes)]
    if not samples:
        cause = f" Line {notes[0][0]}: {notes[0][1]}" if notes else ""
        raise InputError(
            f"{path} has no result row of non-zero size.{cause} Give the whole output of an nccl-tests "
            "program, such as all_reduce_perf."
        )
    repeats = Counter(message for _, message in notes)
    first_line = {message: line for line, message in sorted(notes, reverse=True)}
    return tuple(samples), tuple(
        f"{path}, line {first_line[message]}{f' and {count - 1} more' if count > 1 else ''}: {message}"
        for message, count in repeats.items()
    )


def _clean_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without MPI tags and NCCL's debug messages, either of which can land inside a row."""
    hosts: set[str] = set()
    held, held_line = "", 0
    for number, raw in enumerate(text.split("\n"), 1):
        line = re.sub(r"[^\S ]", " ", _NOISE.sub("", raw[:2000]))
        if debug := _DEBUG.search(line):
            start, _, word = line[: debug.start()].rpartition(" ")
            # The message starts with a host name, which may touch the row's last field.
            cut = next((at for at in range(min(len(word), 80)) if word[at:].split(".")[0] in hosts), None)
            before = f"{start} {word[:cut] if cut is not None else re.split('[A-Za-z]', word)[0]}"
            if held or _ROW.search(before):
                held, held_line = f"{held} {before}"[:2000], held_line or number
            continue
        if rank := _RANK.search(line):
            hosts.add(rank[3].split(".")[0])
        if held and (_ROW.search(line) or line.lstrip().startswith("#")):
            yield held_line, held
            held, held_line = "", 0
        yield held_line or number, f"{held} {line}"
        held, held_line = "", 0
    yield held_line, held


def _text_tests(text: str, notes: list[tuple[int, str]]) -> Iterator[_Test]:
    test = _Test()
    name = ""
    for number, line in _clean_lines(text):
        rank = _RANK.search(line)
        if (test.ranks and "nThread" in line) or (rank and (test.rows or int(rank[1]) in test.ranks)):
            yield test
            test = _Test()
        if rank:
            test.ranks[int(rank[1])] = (int(rank[2] or 0), rank[3], rank[4].strip())
            test.name, name = name or test.name, ""
        elif "test starting" in line:
            name = line.partition("test starting")[2]
        elif "_perf" in line and "concluded" not in line and (program := _PROGRAM.search(line)):
            name = program[0]
        elif "algbw" in line and "busbw" in line:
            if test.rows:  # another table under the same device list
                yield test
                test, name = _Test(name=name, ranks=test.ranks), ""
            test.heading = line
        elif "Out of bounds" in line and "FAILED" in line:
            notes.append((number, "the test reports wrong values, so the fabric may be faulty."))
        elif (found := _ROW.search(line)) and "#" not in line[: found.start()] and int(found[1]):
            if row := _text_row(number, found, "root" in test.heading):
                test.rows.append(row)
            else:
                notes.append((number, "a result row is cut short or garbled, and is left out."))
        elif not found and test.rows and re.match(r" *\d+ +\d+ .*\d\.\d", line):
            notes.append((number, "a result row is cut short or garbled, and is left out."))
    yield test


def _text_row(line: int, found: re.Match[str], has_root: bool) -> _Row | None:
    """Headings do not always match their rows, so size / time = algbw tells if there is a root column."""
    words = found[5].split()
    readings = []
    for skip in (1, 0) if has_root else (0, 1):
        root, values = "".join(words[:skip]), words[skip:]
        if (
            len(values) < 4
            or not all(map(_NUMBER.fullmatch, values[:3]))
            or not re.fullmatch(r"(-1|\d+)?", root)
        ):
            continue
        time_us, algbw, busbw = map(float, values[:3])
        half = 8 if len(values) >= 16 else 4  # per-iteration timing adds four columns to each half
        row = _Row(
            line=line,
            bytes=int(found[1]),
            count=int(found[2]),
            redop=found[4] or "",
            rooted=root.isdigit(),
            time_us=time_us,
            algbw=algbw,
            busbw=busbw,
            wrong=tuple(values[3::half][:2]),
        )
        if time_us > 0 and (row.consistent or len(values) in (8, 9, 10, 16, 17, 18)):
            readings.append(row)
    return next((row for row in readings if row.consistent), readings[0] if readings else None)


def _json_test(path: Path, text: str) -> _Test:
    report = parse_json(text, path)
    try:
        devices = report["config"]["devices"]
        test = _Test(name=str(report.get("args", [""])[0]).rpartition("/")[2])
        test.ranks = {
            int(d["rank"]): (int(d.get("group", 0)), str(d["hostname"]), str(d["device_info"]))
            for d in devices
        }
        if len(devices) == 1:  # a build without MPI lists only its first GPU
            local = int(report["config"]["nthreads"]) * int(report["config"]["ngpus"])
            test.ranks = dict.fromkeys(range(min(local, 1024)), *test.ranks.values())
        test.rows = [_json_row(number, row) for number, row in enumerate(report["results"], 1) if row["size"]]
        test.heading = "cputime" if '"cpu_time"' in text else ""
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is not an nccl-tests report ({type(error).__name__}: {str(error)[:60]!r}). "
            "Give the file that its -J option writes, or its text output."
        ) from None
    return test


def _json_row(number: int, result: dict[str, Any]) -> _Row:
    halves = [result[half] for half in ("out_of_place", "in_place") if result.get(half)]
    row = _Row(
        line=number,
        bytes=int(result["size"]),
        count=int(result["count"]),
        redop=str(result["redop"]),
        rooted=int(result["root"]) >= 0,
        time_us=float(halves[0].get("cpu_time") or halves[0]["time"]),
        algbw=float(halves[0]["alg_bw"]),
        busbw=float(halves[0]["bus_bw"]),
        wrong=tuple("N/A" if half.get("nwrong") is None else f"{half['nwrong']:g}" for half in halves),
    )
    if not (0 < row.bytes < 1e18 and 0 < row.time_us < 1e18 and math.isfinite(row.algbw + row.busbw)):
        raise ValueError(f"result {number} has no positive size and time")
    return row


def _samples(test: _Test, path: Path, notes: list[tuple[int, str]]) -> Iterator[Sample]:
    line = test.rows[0].line
    if sorted(test.ranks) != list(range(len(test.ranks))) or not 0 < len(test.ranks) <= MAX_GPUS:
        missing = next(rank for rank in range(len(test.ranks) + 1) if rank not in test.ranks)
        raise InputError(
            f"{path}, line {line}: no '# Rank {missing} ... on HOST' line precedes these results, so the "
            "number of GPUs and hosts is unknown. Give the whole log."
        )
    first_group, _, device = test.ranks[0]
    hosts = Counter(host for group, host, _ in test.ranks.values() if group == first_group)
    groups = len({group for group, _, _ in test.ranks.values()})
    gpus = hosts.total()
    if len(set(hosts.values())) > 1 or gpus * groups != len(test.ranks):
        notes.append(
            (line, "hosts or groups differ in their number of GPUs; the first group's fullest is used.")
        )
    op = _operation(test, gpus, path, notes)
    for row in test.rows:
        time_us = row.time_us
        # The cputime column is the host's launch time; algbw still comes from the collective's own.
        if "cputime" in test.heading and not row.consistent and row.algbw >= 0.1:
            time_us = row.bytes / row.algbw / 1e3
        elif not row.consistent:
            notes.append((row.line, "algbw is not size / time; the time is used."))
        yield Sample(
            op=op,
            gpus=gpus,
            gpus_per_host=max(hosts.values()),
            groups=groups,
            device="".join(filter(str.isprintable, device[:100])),
            bytes=row.bytes,
            time_s=time_us / 1e6,
            line=row.line,
        )


def _op_in(name: str) -> str | None:
    found = _OP_NAME.search(name)
    return found.lastgroup if found else None


def _operation(test: _Test, gpus: int, path: Path, notes: list[tuple[int, str]]) -> str:
    row = max(test.rows, key=lambda row: row.algbw)
    share = (gpus - 1) / gpus
    factors = {"all_reduce": 2 * share, "shift": 1.0, "broadcast": 1.0, "reduce": 1.0}

    def fits(op: str) -> bool:
        return abs(row.algbw * factors.get(op, share) - row.busbw) <= 0.016 + 0.002 * row.busbw

    if named := _op_in(test.name):
        if not fits(named):
            notes.append(
                (row.line, f"busbw / algbw is not that of {named} on {gpus} GPUs; a rank may be missing.")
            )
        return named
    # Some collectives print one rank's share as the count. No element is wider than 8 bytes.
    sharded = row.bytes > 8 * row.count
    reduces = row.redop not in ("", "none")
    if row.rooted:
        candidates = ["reduce"] if reduces else ["broadcast", "gather", "scatter"]
    elif reduces:
        candidates = ["all_reduce", "reduce_scatter", "shift"]
    else:
        candidates = ["all_gather", "all_to_all", "shift"]
    candidates = [op for op in candidates if fits(op) and not (sharded and op in factors)]
    if len(candidates) > 1 and len(row.wrong) == 2 and row.wrong[0] != "N/A":
        # Only all-to-all and sendrecv leave their in-place run unchecked.
        unchecked = row.wrong[1] == "N/A"
        candidates = [op for op in candidates if (op in ("all_to_all", "shift")) == unchecked]
    if not row.redop and "redop" in test.heading and "root" not in test.heading:
        # Old builds leave that column empty for all-to-all, and have no such heading for all-gather.
        candidates = [op for op in candidates if op != "all_gather"]
    if len(candidates) > 1 and (hint := _op_in(path.name)) in candidates:
        return str(hint)
    if len(candidates) == 1:
        return candidates[0]
    could_be = f"could be {' or '.join(candidates)}" if candidates else f"fits no collective on {gpus} GPUs"
    remedy = "Add a line such as '# Collective test starting: alltoall_perf' above its device list."
    notes.append((test.rows[0].line, f"this test has no name and {could_be}. {remedy}"))
    return "unknown"
