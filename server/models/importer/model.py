"""What an architecture gives the writer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from slotwise.server.models.importer.safetensors import Array, StoredTensor

# The Python type picks the GGUF type: int is uint32, float is float32, and a list or bytes is an array.
Metadata = dict[str, str | bool | int | float | bytes | list[str] | list[bool] | list[int] | list[float]]

NAME_SUFFIX = "general.basename"  # a model that sets this key has its value added to general.name


class Unconvertible(Exception):
    """Says why, in words that follow "cannot convert NAME:"."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    read: Callable[[], Array]
    sensitive: bool = False  # never stored in fewer than 8 bits
    exact: bool = False  # always float32: the engine adds it to activations, or it is too small to matter


class Model(Protocol):
    """Built from a checkpoint's small files alone, so it can be refused before its weights arrive."""

    architecture: str
    metadata: Metadata

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]: ...
