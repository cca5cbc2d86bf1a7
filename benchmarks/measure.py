"""CPU time and peak memory, of a call or of a whole command."""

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


# A child's peak memory starts from its parent's, so a small Python stands between it and the benchmark.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(bool(status))
"""


def command(*arguments: object) -> tuple[float, float, str]:
    """Run `railnet`: CPU-seconds (child processes included), peak megabytes, and what it printed."""
    line = [
        sys.executable,
        "-S",
        "-c",
        _LAUNCHER,
        Path(sys.executable).with_name("railnet"),
        *map(str, arguments),
    ]
    output, _, usage = subprocess.check_output(line, text=True).rstrip().rpartition("\n")
    cpu_s, peak_mb = map(float, usage.split())
    return cpu_s, peak_mb, output
