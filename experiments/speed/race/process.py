"""Time a whole process and read its peak memory.

A child starts with its parent's peak as its own, so this file also runs as a small go-between.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SPEED = Path(__file__).resolve().parents[1]


class Failed(Exception):
    """A side ended in an error, which this names."""


class Finished(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


def measure(*command: object, cap: float = 900, **variables: str) -> Finished:
    """Run `command` with no compilation cache, and with `variables` in its environment."""
    paths = [str(SPEED), str(SPEED.parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    settings = {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, "-I", __file__, str(cap), *map(str, command)],
        env=os.environ | settings | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Failed((done.stderr.strip().splitlines() or ["no message"])[-1][:200])
    return Finished(*json.loads(done.stdout))


if __name__ == "__main__":
    start = time.perf_counter()
    try:
        child = subprocess.run(
            sys.argv[2:], stdout=subprocess.PIPE, text=True, timeout=float(sys.argv[1])
        )
    except subprocess.TimeoutExpired as late:
        sys.exit(f"\nstopped after {late.timeout:.0f} s")
    seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, peak, child.stdout]))
    sys.exit(child.returncode if child.returncode >= 0 else f"\nsignal {-child.returncode}")
