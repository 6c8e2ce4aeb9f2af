"""Where weights and caches go, and fitting them to the memory at hand."""

import re
from dataclasses import dataclass

from slotwise.server.flags.spec import boolean, comma_list, integer, number, one_of, option, switch


def gpu_layers(text: str) -> int:
    return {"auto": -1, "all": -2}.get(text) or integer(-2)(text)


def _devices(text: str) -> tuple[str, ...]:
    if not comma_list(text):
        raise ValueError("expected names from --list-devices, or none")
    return () if text == "none" else comma_list(text)


def _proportions(text: str) -> tuple[float, ...]:
    shares = tuple(number(item) for item in re.split(r"[,/]+", text))
    if min(shares) < 0:
        raise ValueError("expected numbers from 0 up, such as 3,1")
    return shares


def _share(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise ValueError("expected a number from 0 to 1")
    return value


def _placements(text: str) -> tuple[tuple[str, str], ...]:
    if not re.fullmatch(r"(?:[^=]+=[^=,]+(?:,|$))+", text):
        raise ValueError("expected PATTERN=BUFFER, such as exps=CPU")
    return tuple(re.findall(r"([^=]+)=([^=,]+),?", text))  # a pattern may hold commas


# fmt: off
@dataclass(frozen=True)
class DeviceFlags:
    """Devices and memory"""

    list_devices: bool = switch("--list-devices", False, "show the devices that can hold layers, and exit")
    devices: tuple[str, ...] | None = option("-dev --device NAMES", _devices, None,
        "devices to use, separated by commas, or none (default: all)", "DEVICE")
    gpu_layers: int = option("-ngl --gpu-layers --n-gpu-layers N", gpu_layers, -1,
        "layers to keep on the GPU: a number, all, or auto (-1) for as many as fit", "N_GPU_LAYERS")
    split_mode: str = option("-sm --split-mode MODE", one_of("none", "layer", "row", "tensor"), "layer",
        "how to split the model over GPUs: none, layer, row or tensor", "SPLIT_MODE")
    tensor_split: tuple[float, ...] = option("-ts --tensor-split SHARES", _proportions, (),
        "each GPU's share of the model, such as 3,1", "TENSOR_SPLIT")
    main_gpu: int = option("-mg --main-gpu N", integer(0), 0, "the GPU to use with -sm none or row", "MAIN_GPU")
    placements: tuple[tuple[str, str], ...] = option("-ot --override-tensor PATTERN=BUFFER", _placements, (),
        "put tensors whose names match in a buffer type, such as exps=CPU", "OVERRIDE_TENSOR", adds=True)
    cpu_moe: bool = switch("-cmoe --cpu-moe", False, "keep all experts in RAM", "CPU_MOE")
    cpu_moe_layers: int = option("-ncmoe --n-cpu-moe N", integer(0, 4096), 0,
        "keep the experts of the first N layers in RAM", "N_CPU_MOE")
    cpu_ffn_layers: int = option("-ncffn --n-cpu-ffn N", integer(0, 4096), 0,
        "keep the dense feed-forward weights of the first N layers in RAM", "N_CPU_FFN")
    moe_cache_mib: int = option("--moe-cache-mib N", integer(0), 0,
        "VRAM for caching experts that are kept in RAM", "MOE_CACHE_MIB")
    moe_cache_cpu_share: float = option("--moe-cache-cpu-share X", _share, 0.0,
        "share of that cache's misses that the CPU computes", "MOE_CACHE_CPU_SHARE")
    kv_offload: bool = switch("-kvo --kv-offload | -nkvo --no-kv-offload", True,
        "keep the KV cache on the GPU", "KV_OFFLOAD")
    op_offload: bool = switch("--op-offload | --no-op-offload", True, "let the GPU compute with weights in RAM")
    no_host: bool = switch("--no-host", False, "do not use the GPU's pinned buffers for weights in RAM", "NO_HOST")
    fit: bool = option("-fit --fit MODE", boolean, True,
        "on or off: shrink an unset -c, then an unset -ngl, to fit free memory (default: on)", "FIT", bare="on")
    fit_margins: tuple[int, ...] = option("-fitt --fit-target MIB",
        lambda text: tuple(map(integer(0), re.split(r"[,/]+", text))), (1024,),
        "memory that --fit leaves free: one figure, or one for each device", "FIT_TARGET")
    fit_ctx: int = option("-fitc --fit-ctx N", integer(1, 2**22), 4096,
        "smallest window that --fit may choose", "FIT_CTX")
