"""ggml's devices and buffer types, which the binding leaves out."""

import ctypes
from dataclasses import dataclass

from slotwise.slots.llama.binding.native import EngineError, quick

RAM = "RAM"
_CPU, _GPU, _INTEGRATED_GPU, _ACCELERATOR = range(4)

_pointer, _size, _text = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
_count = quick("ggml_backend_dev_count", _size)
_get = quick("ggml_backend_dev_get", _pointer, _size)
_kind = quick("ggml_backend_dev_type", ctypes.c_int, _pointer)
_name = quick("ggml_backend_dev_name", _text, _pointer)
_description = quick("ggml_backend_dev_description", _text, _pointer)
_memory = quick("ggml_backend_dev_memory", None, _pointer, _pointer, _pointer)
_buffer_type = quick("ggml_backend_dev_buffer_type", _pointer, _pointer)
_buffer_name = quick("ggml_backend_buft_name", _text, _pointer)
_buffer_is_host = quick("ggml_backend_buft_is_host", ctypes.c_bool, _pointer)
_buffer_device = quick("ggml_backend_buft_get_device", _pointer, _pointer)


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    description: str
    free: int
    total: int


def offload_devices() -> list[Device]:
    """Every device but the CPU."""
    devices = []
    for name, handle in _offload_handles().items():
        free, total = _size(), _size()
        _memory(handle, ctypes.byref(free), ctypes.byref(total))
        devices.append(Device(name, _description(handle).decode(), free.value, total.value))
    return devices


def device_named(name: str) -> int:
    return _choose("device", name, _offload_handles())


def buffer_type_named(name: str) -> int:
    types = [found for handle in _handles() if (found := _buffer_type(handle))]
    return _choose("buffer type", name, {name_of_buffer(found): found for found in types})


def place_of_device(handle: int | None) -> str:
    """Whose memory a device uses: its own, by its name, or RAM."""
    return _name(handle).decode() if handle and _kind(handle) not in (_CPU, _ACCELERATOR) else RAM


def name_of_buffer(buffer_type: int) -> str:
    return str(_buffer_name(buffer_type).decode())


def place_of_buffer(buffer_type: int) -> str:
    return RAM if _buffer_is_host(buffer_type) else place_of_device(_buffer_device(buffer_type))


def _handles() -> list[int]:
    return [_get(index) for index in range(_count())]


def _offload_handles() -> dict[str, int]:
    return {_name(handle).decode(): handle for handle in _handles() if _kind(handle) != _CPU}


def _choose(what: str, name: str, known: dict[str, int]) -> int:
    for candidate, handle in known.items():
        if candidate.lower() == name.lower():
            return handle
    raise EngineError(f"there is no {what} {name}; this engine has {', '.join(known) or 'none'}")
