"""Asks Linux to hold weights in huge pages. A step reads every weight once, and small pages miss the TLB throughout."""

import ctypes
from collections.abc import Callable
from pathlib import Path

_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_MAPS = Path("/proc/self/maps")
_MADV_HUGEPAGE = 14
LEAST_SIZE = 16 << 20  # more than a thread's stack


def offered() -> bool:
    try:
        return "[never]" not in _SETTING.read_text() and _MAPS.exists()
    except OSError:
        return False


def _anonymous_regions() -> set[tuple[int, int]]:
    regions = set()
    for line in _MAPS.read_bytes().splitlines():
        addresses, access, _, _, _, *name = line.split()
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if access == b"rw-p" and not name and end - start >= LEAST_SIZE:
            regions.add((start, end))
    return regions


def _advise(start: int, end: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_HUGEPAGE)


def advisor() -> Callable[[float, object], bool]:
    """A progress callback for loading. Its first call comes when the buffers are allocated but not yet filled."""
    earlier: set[tuple[int, int]] | None = _anonymous_regions()

    def on_progress(_share: float, _data: object) -> bool:
        nonlocal earlier
        if earlier is not None:
            for start, end in _anonymous_regions() - earlier:
                _advise(start, end)
            earlier = None
        return True

    return on_progress
