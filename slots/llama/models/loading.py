"""How a model is to be loaded, and the engine's parameters for that."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.slots.llama.binding.devices import buffer_type_named, device_named
from slotwise.slots.llama.binding.native import EngineError, lib

_SPLIT_MODES = {"none": 0, "layer": 1, "row": 2, "tensor": 3}
_LOAD_MODES = {"auto": -1, "none": 0, "mmap": 1, "mlock": 2, "mmap+mlock": 3, "dio": 4}
_LAZY_MODES = {"off": 0, "auto": 1, "on": 2}
_VALUE_FIELDS = {int: (0, "val_i64"), float: (1, "val_f64"), bool: (2, "val_bool"), str: (3, "val_str")}


@dataclass(frozen=True, slots=True)
class ModelOptions:
    gpu_layers: int = -1  # all that the build can offload
    adapters: tuple[Path, ...] = ()
    devices: tuple[str, ...] | None = None  # all
    split_mode: str = "layer"
    tensor_split: tuple[float, ...] = ()
    main_gpu: int = 0
    placements: tuple[tuple[str, str], ...] = ()  # a pattern for tensor names and a buffer type; the first match wins
    overrides: tuple[tuple[str, int | float | bool | str], ...] = ()  # of metadata
    load_mode: str = "auto"
    lazy_mode: str = "auto"
    repack: bool = True
    host_buffers: bool = True
    check_tensors: bool = False
    numa: str = ""
    dry_run: bool = False  # allocate nothing: such a model, and its contexts, can only be measured
    kernels: str = "auto"  # or "engine", or an instruction set
    packs_weights: bool = False  # copy them into the layout that our matrix kernels need
    head: bool = False  # load its MTP head; the file must have one that the engine can run
    on_progress: Callable[[float], None] | None = None  # is told what fraction of the weights has been read


class _Placement(ctypes.Structure):
    _fields_ = [("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p)]


def model_params(options: ModelOptions) -> Any:
    """The result owns the arrays that it points to, so it must live as long as the model."""
    params = lib.llama_model_default_params()
    params.n_gpu_layers, params.main_gpu = options.gpu_layers, options.main_gpu
    params.split_mode = _SPLIT_MODES[options.split_mode]
    params.load_mode = _LOAD_MODES["none" if options.dry_run else options.load_mode]
    params.lazy_mode = _LAZY_MODES[options.lazy_mode]
    params.use_extra_bufts, params.no_host = options.repack, not options.host_buffers
    params.load_mtp = options.head
    params.check_tensors, params.no_alloc = options.check_tensors, options.dry_run
    if report := options.on_progress:

        def go_on(fraction: float, _: object) -> bool:
            report(fraction)
            return True

        params.progress_callback = lib.llama_progress_callback(go_on)
    if options.devices is not None:
        params.devices_array = _terminated(ctypes.c_void_p, [device_named(name) for name in options.devices])
        params.devices = ctypes.addressof(params.devices_array)
    if options.placements:
        placements = [_Placement(pattern.encode(), buffer_type_named(name)) for pattern, name in options.placements]
        params.placements_array = _terminated(_Placement, placements)
        params.tensor_buft_overrides = ctypes.addressof(params.placements_array)
    if options.tensor_split:
        if len(options.tensor_split) > (most := lib.llama_max_devices()):
            raise EngineError(f"the split names {len(options.tensor_split)} devices, and the limit is {most}")
        params.tensor_split = (ctypes.c_float * most)(*options.tensor_split)
    if options.overrides:
        overrides = [_override(key, value) for key, value in dict(options.overrides).items()]
        params.kv_overrides = _terminated(lib.llama_model_kv_override, overrides)
    return params


def _terminated(kind: Any, items: Sequence[Any]) -> Any:
    """A C array that ends with a zeroed item."""
    return (kind * (len(items) + 1))(*items)


def _override(key: str, value: int | float | bool | str) -> Any:
    tag, name = _VALUE_FIELDS[type(value)]
    override = lib.llama_model_kv_override(tag, key.encode())
    setattr(override.value, name, value.encode() if isinstance(value, str) else value)
    return override
