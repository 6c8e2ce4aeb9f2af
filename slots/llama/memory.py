"""What the engine allocates, or in a dry run would allocate, by its own account."""

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.slots.llama.devices import RAM, place_of_buffer, place_of_device
from slotwise.slots.llama.native import EngineError, lib, load_mtmd, take_error

# These have no C linkage, and return a std::map, whose tree is walked here in machine words.
_CONTEXT_USE = "_Z26llama_get_memory_breakdownPK13llama_context"
_PROJECTOR_USE = "_Z21mtmd_get_memory_usagePKc19mtmd_context_params"
_ROOT, _LEFT, _RIGHT = (1, 0, 1) if sys.platform == "darwin" else (2, 2, 3)  # libc++, or libstdc++
_KEY = 4


class _Map(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 8)]  # with room for the fields that follow the projector's map


@dataclass(slots=True)
class MemoryUse:
    """Bytes in one place: RAM, or a device."""

    weights: int = 0
    cache: int = 0
    compute: int = 0
    projector: int = 0
    draft: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.compute + self.projector + self.draft


def can_measure() -> bool:
    return hasattr(lib._lib, _CONTEXT_USE)


def context_use(context: Any) -> dict[str, MemoryUse]:
    """By place, the model's weights included."""
    uses = {RAM: MemoryUse()}
    for buffer_type, weights, cache, compute in _entries(lib._lib, _CONTEXT_USE, 3, ctypes.c_void_p(context)):
        use = uses.setdefault(place_of_buffer(buffer_type), MemoryUse())
        use.weights += weights
        use.cache += cache
        use.compute += compute
    return uses


def projector_use(path: Path, on_gpu: bool) -> list[tuple[str, int]]:
    """The weights and compute buffers of a projector, by place, without loading it."""
    mtmd = load_mtmd()
    params = mtmd.mtmd_context_params_default()
    params.use_gpu, params.print_timings = on_gpu, False
    entries = _entries(mtmd._libmtmd, _PROJECTOR_USE, 1, bytes(path), params)
    if not entries:
        raise EngineError(f"the projector {path}: {take_error()}")
    return [(place_of_device(device), size) for device, size in entries]


def _entries(library: Any, name: str, values: int, *arguments: Any) -> list[list[int]]:
    """Each key of the map that the function returns, followed by the words of its value."""

    def walk(address: int) -> Iterator[list[int]]:
        if address:
            node = list((ctypes.c_size_t * (_KEY + 1 + values)).from_address(address))
            yield from walk(node[_LEFT])
            yield node[_KEY:]
            yield from walk(node[_RIGHT])

    if not can_measure():
        raise EngineError("this build of the engine does not report its memory")
    function = library[name]
    function.restype = _Map
    return list(walk(function(*arguments).words[_ROOT]))
