"""Read safetensors files one tensor at a time."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slotwise.server.errors import StartupError

Array = NDArray[Any]

# numpy has no bfloat16, so its bits travel as uint16 until to_float32.
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    def read(self) -> Array:
        if self.dtype not in _DTYPES:
            raise StartupError(f"{self.path} holds {self.dtype} weights: use the unquantised model or a GGUF")
        dtype, count = np.dtype(_DTYPES[self.dtype]), math.prod(self.shape)
        if count * dtype.itemsize != self.end - self.start:
            raise StartupError(f"{self.path} gives {self.name} the wrong length: download it again")
        return np.fromfile(self.path, dtype, count, offset=self.start).reshape(self.shape)


def to_float32(values: Array) -> Array:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def list_tensors(paths: Iterable[Path]) -> dict[str, StoredTensor]:
    return {tensor.name: tensor for path in paths for tensor in _read_header(path)}


def _read_header(path: Path) -> list[StoredTensor]:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length) if length <= _MAX_HEADER_BYTES else b"")
        header.pop("__metadata__", None)
        tensors = []
        for name, entry in header.items():
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            tensors.append(StoredTensor(path, name, entry["dtype"], tuple(entry["shape"]), start, end))
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}; check its permissions") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise StartupError(
            f"{path} is not a safetensors file: download it again (in a clone, run `git lfs pull`)"
        ) from None
    size, needed = path.stat().st_size, max((tensor.end for tensor in tensors), default=0)
    if size < needed:
        raise StartupError(f"{path} is truncated, {size:,} of {needed:,} bytes: download it again")
    return tensors
