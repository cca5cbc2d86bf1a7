"""Writing files whole or not at all."""

import csv
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from traffic.errors import InputError

# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a hopeless path, so that a caller can do so before a long computation."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(
            f"cannot write {target}: the folder {target.parent} does not exist. Create it first."
        )
    return target


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target = check_writable(path)
    # Renaming over a device or a pipe, such as /dev/stdout, would destroy it.
    in_place = target.exists() and not target.is_file()
    real = target.resolve()
    temporary = target if in_place else real.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield temporary
        if not in_place:
            temporary.replace(real)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}. Choose another place.") from None
    finally:
        if not in_place and temporary.exists():
            temporary.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with whole_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def as_cell(value: object) -> object:
    """Mark text that a spreadsheet would take for a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value


def write_csv(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with whole_file(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(as_cell, header))
        writer.writerows(map(as_cell, row) for row in rows)
