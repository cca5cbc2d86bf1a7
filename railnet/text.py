"""Plain-text layout of results."""

import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100


def printable(text: str) -> str:
    """Users' text with its control characters shown, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are names, aligned left; the others are figures, aligned right."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    aligned = (
        (
            cell.ljust(width) if at < left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def paragraph(text: str, indent: str = "") -> str:
    hanging = " " * len(indent)
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=hanging,
        break_on_hyphens=False,
        break_long_words=False,
    )


def sections(*parts: str) -> str:
    return printable("\n\n".join(part for part in parts if part))


def percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{round(share * 100, digits) + 0.0:.{digits}f}%"
