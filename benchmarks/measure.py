"""CPU time and peak memory, of a call or of a whole command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def timed(call: Callable[[], Result]) -> tuple[float, Result]:
    start_s = time.process_time()
    result = call()
    return time.process_time() - start_s, result


def command(*arguments: object) -> tuple[float, float, str]:
    """Run `railnet`: CPU-seconds (child processes included), peak megabytes, and what it printed."""
    program = Path(sys.executable).with_name("railnet")
    with subprocess.Popen([program, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"railnet {arguments[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output
