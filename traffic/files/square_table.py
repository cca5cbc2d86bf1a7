"""A table with no header of names: a square of bytes, with or without GPU labels, or bare src, dst, bytes."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from traffic.arrays import Floats
from traffic.errors import InputError
from traffic.files.cells import is_number, strip
from traffic.files.entries import Entries, check_dense, check_gpu_numbers, check_side
from traffic.files.pair_list import read_pair_list, role_of
from traffic.files.table import COMMENT, SEPARATORS, Batch, Table, column_key, head_lines, split_line
from traffic.files.text import quoted
from traffic.units import MAX_GPUS

_LABEL = re.compile(
    r"(?i)(?:(?:gpu|rank|g|r)[ _-]?)?(\d{1,15}(?:\.\d{1,2}|,0{1,2})?(?:e\+?\d\d?)?|\d\.\d+e\+\d\d)"
)
_IDLE = ("", "-", "\u2013", "\u2014", "x", "X")
_REMEDY = "Head a list of pairs with src,dst,bytes; label a square with src in the corner and GPU numbers."


def read_headless(path: str | Path, text: str, entries: Entries) -> None:
    table = _find_grid(path, text)
    width = len(table.columns)
    check_dense(path, width - 1)
    first = next(table.batches(), None)
    if first is None:
        raise InputError(f"{path} has no row of numbers. {_REMEDY}")
    top = [strip(cell) for cell in first.cells[:width]]
    if any(cell not in _IDLE and not is_number(cell) and _label(cell) is None for cell in top[1:]):
        found = quoted(table.separator.join(top))
        raise table.error(
            first.lines[0], f"{found} is neither a known header nor a row of numbers. {_REMEDY}"
        )
    lines: list[int] = []
    left: list[str] = []
    for batch in table.batches():
        lines += batch.lines
        left += map(strip, batch.column(0))
    has_top, has_left = _labelled_edges(table, top, left, entries.gpus)
    if not (has_top or has_left) and len(left) != width:
        entries.warnings.append(
            f"{path}, line {lines[0]}: there is no header; the columns are read as src,dst,bytes."
        )
        read_pair_list(replace(table, columns=("src", "dst", "bytes")), entries)
        return
    sources = _edge(table, left[has_top:], lines[has_top:], entries) if has_left else None
    targets = _edge(table, top[has_left:], [lines[0]] * width, entries) if has_top else None
    if sources is None or targets is None:
        check_side(path, (len(left) - has_top, width - has_left), entries.gpus)
    sources = np.arange(len(left) - has_top, dtype=np.float64) if sources is None else sources
    targets = np.arange(width - has_left, dtype=np.float64) if targets is None else targets
    entries.include_gpu(int(max(sources.max(), targets.max())))
    done = 0
    for batch in table.batches():
        if has_top and batch.lines[0] == lines[0]:
            batch = Batch(batch.lines[1:], batch.cells[width:])
        _add_rows(table, batch, sources[done : done + len(batch.lines)], targets, entries)
        done += len(batch.lines)


def _find_grid(path: str | Path, text: str) -> Table:
    """The separator, the width, and the first line under any titles."""
    lines = [line for line in head_lines(text) if not COMMENT.match(line[2])]
    if not lines:
        raise InputError(f"{path} is empty. Give a table with the columns src,dst,bytes.")
    numeric = [line for _, _, line in lines if not re.search("[A-Za-z]{5}", line[:200])] or [lines[-1][2]]
    separator = next((s for s in SEPARATORS if 2 * sum(s in line for line in numeric) > len(numeric)), ",")
    rows = [line.split() if separator == " " else split_line(line, separator) for _, _, line in lines]
    widths = [max((at + 1 for at, cell in enumerate(row) if cell), default=0) for row in rows]
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        words = filled and not is_number(filled[0]) and _label(filled[0]) is None and filled[0] not in _IDLE
        below = max(widths[index + 1 :], default=0)
        sentence = separator == " " and not all(map(is_number, filled[1:]))
        if not (words and below and (sentence or len(filled) < max(2, below - 1))):
            break
    number, offset, _ = lines[index]
    return Table(
        path=path,
        body=text[offset:],
        first_line=number,
        separator=separator,
        columns=("",) * max(1, *widths[index : index + 2], min(len(rows[index]), max(widths[index:]))),
        pads_rows=False,
    )


def _label(cell: str) -> int | None:
    match = _LABEL.fullmatch(cell)
    number = float(match[1].replace(",", ".")) if match else 0.5
    return int(number) if number.is_integer() else None


def _counts_up(cells: list[str], start: int = 0) -> bool:
    return all(_label(cell) == number for number, cell in enumerate(cells, start))


def _are_gpus(cells: list[str], gpus: int | None) -> bool:
    return all((gpu := _label(cell)) is not None and gpu < (gpus or MAX_GPUS) for cell in cells)


def _labelled_edges(table: Table, top: list[str], left: list[str], gpus: int | None) -> tuple[bool, bool]:
    """Whether the first row and the first column are labels. With neither, all but a square lists pairs."""
    width, height, corner = len(top), len(left), top[0]

    def refused(why: str) -> InputError:
        return table.error(
            table.first_line, f"this table of {height} rows and {width} columns {why}. {_REMEDY}"
        )

    if min(width, height) < 2 and (width != 3 or not is_number(corner)):
        raise refused(f"starts with {quoted(table.separator.join(top))} and is not a traffic matrix")
    if not is_number(corner) and _label(corner) is None:
        labelled = _has_both_edges(table, top, left, gpus)
        if labelled is None:
            raise refused(f"has the corner {quoted(corner)}, and its edges could be bytes or GPU numbers")
        return labelled, labelled
    has_top = height == width + 1 and _counts_up(top)
    has_left = width == height + 1 and _counts_up(left)
    if width == 3 and not (height == 3 or _counts_up(top)):
        return False, False
    if width == 3:
        second = [strip(cell) for cell in next(table.batches()).column(1)]
        if is_number(corner) and _are_gpus(left + second, gpus):
            raise refused("could be a list of pairs, or a square, or start with column numbers")
    if height == width > 2 and _counts_up(top[1:]) and _counts_up(left[1:]):
        raise refused("could be all bytes, or have GPU numbers on its edges")
    if height != width and not (has_top or has_left):
        raise refused("is neither a square nor a list of pairs")
    return has_top, has_left


def _has_both_edges(table: Table, top: list[str], left: list[str], gpus: int | None) -> bool | None:
    """For a table whose corner is not a number. None where it cannot be told."""
    corner, columns, rows = top[0], top[1:], left[1:]
    role = role_of(column_key(corner).split("_")[0])
    if role == "dst":
        raise table.error(
            table.first_line, f"the corner is {quoted(corner)}, but rows must send. Transpose it."
        )
    if role == "src" or not is_number(columns[0]):
        return True
    if _counts_up(columns) or (_counts_up(columns, 1) and _counts_up(rows, 1)):
        return True
    if len(top) == len(left) and _diagonal_is_blank(table):
        return None if _are_gpus(columns + rows, gpus) else False
    same_gpus = set(map(_label, columns)) == set(map(_label, rows))
    return True if same_gpus and column_key(corner) not in ("nan", "inf") else None


def _diagonal_is_blank(table: Table) -> bool:
    width, row = len(table.columns), 0
    for batch in table.batches():
        if any(strip(cell) not in _IDLE for cell in batch.cells[row :: width + 1]):
            return False
        row += len(batch.lines)
    return True


def _edge(table: Table, cells: list[str], lines: list[int], entries: Entries) -> Floats:
    seen: dict[int, None] = {}
    for cell, line in zip(cells, lines, strict=False):
        gpu = _label(cell)
        if gpu is None or gpu in seen:
            raise table.cell_error(line, "a label", cell, f"labels must be distinct GPU numbers. {_REMEDY}")
        seen[gpu] = None
    numbers = np.array(list(seen), dtype=np.float64)
    check_gpu_numbers(lambda at: f"{table.path}, line {lines[at]}", "a label", numbers, entries.gpus)
    return numbers


def _add_rows(table: Table, batch: Batch, sources: Floats, targets: Floats, entries: Entries) -> None:
    cells, width = list(batch.cells), len(targets)
    if width < len(table.columns):
        del cells[:: width + 1]
    if idle := {cell for cell in set(cells) if strip(cell) in _IDLE}:
        cells = ["0" if cell in idle else cell for cell in cells]

    def place(at: int) -> tuple[int, str]:
        return batch.lines[at // width], f"the cell for GPU {targets[at % width]:.0f}"

    sizes = table.numbers(cells, place, "bytes")
    src, dst = np.repeat(sources, width), np.tile(targets, len(sources))
    entries.add(lambda at: f"{table.path}, line {place(at)[0]}", src, dst, sizes)
