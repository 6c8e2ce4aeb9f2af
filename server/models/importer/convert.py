"""Write a checkpoint as one GGUF, holding one tensor at a time. It runs in a child process."""

import logging
import math
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as GgmlType
from gguf import GGUFValueType as ValueType
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from slotwise.server.models.cache import atomically, locked
from slotwise.server.models.gguf_file import is_whole
from slotwise.server.models.importer.architectures import open_model, refusing
from slotwise.server.models.importer.checkpoint import weight_names
from slotwise.server.models.importer.model import NAME_SUFFIX, Metadata, Tensor
from slotwise.server.models.importer.safetensors import Array, list_tensors, to_float32

_VALUE_TYPES = {
    str: ValueType.STRING,
    bool: ValueType.BOOL,
    int: ValueType.UINT32,
    float: ValueType.FLOAT32,
    list: ValueType.ARRAY,
    bytes: ValueType.ARRAY,
}
_CHUNK_WEIGHTS = 1 << 20

log = logging.getLogger("slotwise")


def convert_once(folder: Path, name: str, weight_type: str, target: Path, projector: bool = False) -> None:
    model = open_model(folder, name, projector)
    stored = list_tensors(folder / file for file in weight_names(folder))
    with refusing(name):
        tensors = model.tensors(stored)
    general: Metadata = {
        "general.type": "mmproj" if projector else "model",
        "general.name": f"{name} ({model.metadata[NAME_SUFFIX]!s})" if NAME_SUFFIX in model.metadata else name,
        "general.file_type": int(gguf.LlamaFileType[_file_type(weight_type)]),
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
    }
    with locked(target.parent):
        if is_whole(target):  # another process won the race
            return
        log.info(
            "Converting %s to %s, once, into %s", f"the projector of {name}" if projector else name, weight_type, target
        )
        with atomically(target) as partial:
            _write(partial, model.architecture, general | model.metadata, tensors, weight_type, name)
        for outdated in set(target.parent.glob(f"{target.stem.rpartition('-')[0]}-*.gguf")) - {target}:
            outdated.unlink()


def _write(
    path: Path, architecture: str, metadata: Metadata, tensors: list[Tensor], weight_type: str, name: str
) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        writer.add_key_value(key, value, _VALUE_TYPES[type(value)])
    plan = [(tensor, _storage_type(tensor, GgmlType[weight_type.upper()])) for tensor in tensors]
    for tensor, kind in plan:
        byte_shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(tensor.name, byte_shape, np.dtype(np.uint8), math.prod(byte_shape), kind)

    console = Console(stderr=True)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task(escape(name), total=sum(math.prod(tensor.shape) for tensor in tensors))
            for tensor, kind in plan:
                writer.write_tensor_data(_encode(tensor, kind))
                progress.advance(bar, math.prod(tensor.shape))
    finally:
        writer.close()


def _file_type(weight_type: str) -> str:
    return "ALL_F32" if weight_type == "f32" else f"MOSTLY_{weight_type.upper()}"


def _storage_type(tensor: Tensor, wanted: GgmlType) -> GgmlType:
    if tensor.exact or len(tensor.shape) == 1:  # the engine computes norms and biases in float32
        return GgmlType.F32
    if tensor.sensitive and wanted is GgmlType.Q4_0:
        wanted = GgmlType.Q8_0
    block_size, _ = gguf.GGML_QUANT_SIZES[wanted]
    return GgmlType.F16 if tensor.shape[-1] % block_size else wanted


def _encode(tensor: Tensor, kind: GgmlType) -> Array:
    """Rows go through float32 in chunks: a large embedding would take gigabytes at once."""
    rows = tensor.read().reshape(-1, tensor.shape[-1])
    encoded = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
    step = max(1, _CHUNK_WEIGHTS // rows.shape[1])
    for start in range(0, len(rows), step):
        chunk = to_float32(rows[start : start + step])
        encoded[start : start + step] = gguf.quantize(chunk, kind).view(np.uint8)
    return encoded
