"""A line on a terminal that says what a long command is doing. Anywhere else it says nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from railnet.text import printable


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{printable(text)[:78]}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")
