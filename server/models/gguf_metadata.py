"""A GGUF file's metadata, read without the engine."""

import mmap
import re
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from slotwise.server.models.gguf_file import ARRAY, STRING, Header, checked_header, shard_paths

_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LONGEST_STRING = 1 << 20  # bytes; far above any chat template
_LONGEST_ARRAY = 1 << 20  # items; far above any vocabulary
# The engine knows a model that fills in the middle by a key, or by the text of a token.
_INFILL = re.compile(rb"ggml\.(?:fim_pre|prefix)_token_id|fim[_-]prefix|fim\xe2\x96\x81begin|<PRE>|code_prefix\|>")


@dataclass(frozen=True, slots=True)
class Metadata:
    values: dict[str, Any]
    parameters: int
    infills: bool
    tensors: tuple[str, ...] = ()  # the names of those in the first shard

    @property
    def quant(self) -> str:
        from gguf import LlamaFileType  # slow to import

        names = (kind.name for kind in LlamaFileType if kind == self.values.get("general.file_type"))
        return re.sub("^(MOSTLY|ALL)_", "", next(names, "unknown"))


def read_metadata(path: Path, longest_array: int = 0) -> Metadata:
    """Longer arrays are left empty. Raises StartupError for a file that is not whole. This blocks."""
    first, *rest = shard_paths(path)
    header = checked_header(first, partial(_KeepingHeader, longest_array=min(longest_array, _LONGEST_ARRAY)))
    assert isinstance(header, _KeepingHeader)
    parameters = header.parameters + sum(checked_header(shard).parameters for shard in rest)
    return Metadata(header.values, parameters, header.infills, tuple(header.tensors))


class _KeepingHeader(Header):
    def __init__(self, data: mmap.mmap, longest_array: int) -> None:
        super().__init__(data)
        self._longest_array = longest_array
        self.values: dict[str, Any] = {}
        self.infills = False
        self.tensors: list[str] = []

    def read_file_size(self) -> int:
        size = super().read_file_size()
        self.infills = bool(_INFILL.search(self.data, 0, self.offset))
        return size

    def read_entry(self) -> None:
        start = self.offset
        key, kind = self._text(), self.u32()
        if kind != ARRAY:
            self.values[key] = self._items(kind, 1)[0]
        else:
            kind, count = self.u32(), self.u64()
            self.values[key] = self._items(kind, count) if count <= self._longest_array else []
        self.offset = start
        super().read_entry()

    def tensor_end(self) -> int:
        start = self.offset
        self.tensors.append(self.string().decode(errors="replace"))
        self.offset = start
        return super().tensor_end()

    def _items(self, kind: int, count: int) -> list[Any]:
        if kind == STRING:
            return [self._text() for _ in range(count)]
        return list(struct.unpack_from(f"<{count}{_FORMATS[kind]}", self.data, self.offset))

    def _text(self) -> str:
        return self.string(_LONGEST_STRING).decode(errors="replace")
