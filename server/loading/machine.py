"""What this machine offers."""

import logging
import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_NICENESS = {-1: 5, 1: -5, 2: -10, 3: -20}


def usable_cores() -> int:
    """Physical cores, less any that affinity or a container's quota withholds: surplus threads only spin."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    try:
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def free_memory() -> int:
    """Bytes of RAM to be had without swapping, within a container's limit."""
    available: int = psutil.virtual_memory().available
    try:
        limit, used = (int((_CGROUP / name).read_text()) for name in ("memory.max", "memory.current"))
        counts = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return min(available, limit - used + int(counts["active_file"]) + int(counts["inactive_file"]))
    except (OSError, ValueError, KeyError):
        return available


def set_priority(level: int) -> None:
    """Call this before starting threads: on Linux each has its own priority, which it inherits."""
    if level:
        try:
            os.setpriority(os.PRIO_PROCESS, 0, _NICENESS[level])
        except (OSError, AttributeError) as error:
            logging.getLogger("slotwise").warning("--prio %d has no effect: %s", level, error)
