"""What the engine allocates, or in a dry run would allocate, by its own account."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.slots.llama.binding import shim
from slotwise.slots.llama.binding.devices import RAM, name_of_buffer, place_of_buffer, place_of_device
from slotwise.slots.llama.binding.native import EngineError, load_mtmd, take_error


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
    return shim.library() is not None


def context_use(context: Any) -> dict[str, MemoryUse]:
    """By place, the model's weights included."""
    uses = {RAM: MemoryUse()}
    for buffer_type, weights, cache, compute in _reports("slotwise_context_memory", 3, context):
        use = uses.setdefault(place_of_buffer(buffer_type), MemoryUse())
        use.weights += weights
        use.cache += cache
        use.compute += compute
    return uses


def packed_bytes(context: Any) -> int:
    """Of the model's weights, how many are laid out for our matrix kernels."""
    reports = _reports("slotwise_context_memory", 3, context) if can_measure() else []
    return sum(weights for buffer_type, weights, *_ in reports if name_of_buffer(buffer_type) == "CPU_PANELS")


def shared_caches(memory: Any) -> list[int]:
    """The parts of a context's memory that keep a KV cell for every token. Each takes the calls that the whole does."""
    return [handle for (handle,) in _reports("slotwise_shared_caches", 0, memory)] if memory else []


def projector_use(path: Path, on_gpu: bool) -> list[tuple[str, int]]:
    """The weights and compute buffers of a projector, by place, without loading it."""
    mtmd = load_mtmd()
    params = mtmd.mtmd_context_params_default()
    params.use_gpu, params.print_timings = on_gpu, False
    reports = _reports("slotwise_projector_memory", 1, mtmd._libmtmd._handle, bytes(path), ctypes.byref(params))
    if not reports:
        raise EngineError(f"the projector {path}: {take_error()}")
    return [(place_of_device(device), size) for device, size in reports]


def most_image_tokens(path: Path, params: Any) -> int:
    """The tokens of a projector's largest image, or 0 if that cannot be measured."""
    if not can_measure():
        return 0
    images = load_mtmd()._libmtmd._handle
    return int(shim.library().slotwise_most_image_tokens(images, bytes(path), ctypes.byref(params)))


def _reports(function: str, sizes: int, *arguments: Any) -> list[tuple[int, ...]]:
    """Calls a function of the shim, and collects what it reports: each time a handle and so many sizes."""
    if not can_measure():
        raise EngineError("memory cannot be measured without slotwise's compiled library")
    reports: list[tuple[int, ...]] = []
    collect = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_size_t] * sizes)(lambda *row: reports.append(row))
    getattr(shim.library(), function)(*arguments, collect)
    return reports
