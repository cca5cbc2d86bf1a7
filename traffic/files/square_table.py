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
from traffic.files.table import SEPARATORS, Batch, Table, column_key, head_lines, split_line
from traffic.files.text import quoted
from traffic.units import MAX_GPUS

_LABEL = re.compile(r"(?i)(?:(?:gpu|rank|g|r)[ _-]?)?([0-9]{1,15})(?:[.,]0{1,2})?")
_IDLE = ("", "-", "\u2013", "\u2014", "x", "X")
_REMEDY = "Add the header src,dst,bytes to a list of pairs; give a square an empty corner and GPU numbers on both edges."


def read_headless(path: str | Path, text: str, entries: Entries) -> None:
    table = _find_grid(path, text)
    width = len(table.columns)
    check_dense(path, width - 1)
    first = next(table.batches())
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
    has_top, has_left = _labelled_edges(table, lines[0], top, left, entries.gpus)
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
    lines = [line for line in head_lines(text) if not line[2].lstrip().startswith("#")]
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
        if not (words and (len(filled) < max(2, below - 1) or separator == " ")) or not below:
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
    return int(match[1]) if match else None


def _counts_up(cells: list[str], start: int = 0) -> bool:
    return all(_label(cell) == number for number, cell in enumerate(cells, start))


def _labelled_edges(
    table: Table, line: int, top: list[str], left: list[str], gpus: int | None
) -> tuple[bool, bool]:
    """Whether the first row and the first column hold GPU numbers. Neither, and not square: a list of pairs."""
    width, height, corner = len(top), len(left), top[0]

    def ambiguous(readings: str) -> InputError:
        return table.error(
            line, f"this table of {height} rows and {width} columns could be {readings}. {_REMEDY}"
        )

    def are_gpus(cells: list[str]) -> bool:
        return all((gpu := _label(cell)) is not None and gpu < (gpus or MAX_GPUS) for cell in cells)

    if min(width, height) < 2 and width != 3:
        raise table.error(
            line, f"{quoted(table.separator.join(top))} does not start a traffic matrix. {_REMEDY}"
        )
    if not is_number(corner) and _label(corner) is None and height > 1:
        if role_of(column_key(corner).split("_")[0]) == "dst":
            raise table.error(
                line, f"the corner is {quoted(corner)}, but rows must be senders. Transpose the table."
            )
        counted = any(_counts_up(top[1:], start) and _counts_up(left[1:], start) for start in (0, 1))
        if corner not in _IDLE or counted or height != width or not _diagonal_is_blank(table):
            return True, True
        if are_gpus(top[1:] + left[1:]):
            raise ambiguous("a square with an empty diagonal, or have GPU numbers on its edges")
        return False, False
    has_top = height == width + 1 and _counts_up(top)
    has_left = width == height + 1 and _counts_up(left)
    if width == 3 and is_number(corner):
        could_be_square = height == 3 or has_top or has_left
        if not could_be_square and not _counts_up(top):
            return False, False
        if not could_be_square or are_gpus(left + [strip(cell) for cell in next(table.batches()).column(1)]):
            raise ambiguous(
                "a list of pairs, or bytes under a row or column of labels"
                if height != 3
                else "a square or a list of pairs"
            )
    if height == width > 2 and _counts_up(top[1:]) and _counts_up(left[1:]):
        raise ambiguous("all bytes, or have GPU numbers on its edges")
    if height != width and not (has_top or has_left):
        raise table.error(
            line, f"{height} rows of {width} cells are neither a square nor a list of pairs. {_REMEDY}"
        )
    return has_top, has_left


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
