"""What a long command is doing, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from railnet.text import printable


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """One line that updates on a terminal. Anywhere else it says nothing."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{printable(text)[:78]}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


@contextmanager
def counting(what: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Count finished items on the status line or, in a log, with a line for each tenth."""
    numbers = count(done + 1)
    with status() as show:

        def advance() -> None:
            number = next(numbers)
            line = f"{number:,} of {total:,} {what}"
            show(line)
            if not sys.stderr.isatty() and number * 10 // total > (number - 1) * 10 // total:
                print(line, file=sys.stderr, flush=True)

        yield advance
