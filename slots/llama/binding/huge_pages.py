"""Whether Linux can hold weights in huge pages, which slots/kernels asks for. Small pages miss the TLB throughout."""

from pathlib import Path

_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
LEAST_SIZE = 16 << 20  # a smaller model gains nothing


def offered() -> bool:
    try:
        return "[never]" not in _SETTING.read_text()
    except OSError:
        return False
