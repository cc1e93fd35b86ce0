"""The cores and the memory that this process may use, which in a container are not the host's."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    visible = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(visible, _core_quota()))


@cache
def memory() -> float:
    """In bytes. It is infinite on Windows, whose Python does not tell."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(limit) for (limit,) in limits if limit != "max")])


@cache
def _core_quota() -> float:
    version_1 = zip(
        _settings("cpu", "cpu.cfs_quota_us"), _settings("cpu", "cpu.cfs_period_us"), strict=False
    )
    quotas = [*_settings("", "cpu.max"), *(quota + period for quota, period in version_1)]
    return min((int(q) / int(period) for q, period in quotas if q.isdigit()), default=math.inf)


def _settings(controller: str, name: str) -> Iterator[list[str]]:
    """The words of a setting in our control group and its parents. Version 2 has no controller."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in [own, *own.parents]:
                with suppress(OSError):
                    yield (_GROUPS / controller / group / name).read_text().split()
