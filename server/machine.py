"""What this machine offers."""

import math
import os
from pathlib import Path

import psutil


def usable_cores() -> int:
    """Physical cores, less any that affinity or a container's quota withholds: surplus threads only spin."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores
