"""Progress on stderr: one line that updates on a terminal, and a line for each tenth elsewhere."""

import sys
from typing import Self


class Progress:
    def __init__(self, what: str, total: int, done: int = 0) -> None:
        self._what, self._total, self._done = what, total, done
        self._live = sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def advance(self) -> None:
        self._done += 1
        line = f"{self._done:,} of {self._total:,} {self._what}"
        if self._live:
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        elif self._done * 10 // self._total > (self._done - 1) * 10 // self._total:
            print(line, file=sys.stderr, flush=True)
