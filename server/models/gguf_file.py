"""Tell a whole GGUF model from anything else, reading only its header."""

import math
import mmap
import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path

from slotwise.server.errors import StartupError

_SHARD_NAME = re.compile(r"(.+)-\d{5}-of-(?!00000)(\d{5})\.gguf")
HEAD_BYTES = 1 << 16  # converters write the dimensions before the vocabulary
_PROJECTOR = b"clip"
_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")
_UINT32, STRING, ARRAY = 4, 8, 9
_SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}

_ONE_BIT = (8, 1)  # assumed for a type that is newer than the gguf package, so that no good file is refused


def shard_names(name: str) -> list[str]:
    """Every file of the model that `name` belongs to, in order."""
    split = _SHARD_NAME.fullmatch(name)
    if not split:
        return [name]
    stem, count = split.groups()
    return [f"{stem}-{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)]


def model_stem(name: str) -> str:
    """The name without ".gguf" or a shard's number."""
    split = _SHARD_NAME.fullmatch(name)
    return split[1] if split else name.removesuffix(".gguf")


def shard_paths(path: Path) -> list[Path]:
    return [path.with_name(name) for name in shard_names(path.name)]


def first_shard(path: Path) -> Path:
    """Check every shard of the model at `path`, and return the one that the engine must be given."""
    shards = shard_paths(path)
    for shard in shards:
        if not shard.exists():
            raise StartupError(f"shard {shard} is missing: put all {len(shards)} shards in one folder")
        if checked_header(shard).architecture == _PROJECTOR:
            raise StartupError(f"{shard} is a multimodal projector: pass the language model that it belongs to")
    return shards[0]


def check_projector(path: Path) -> Path:
    try:
        architecture = checked_header(path).architecture
    except OSError as error:
        raise StartupError(f"cannot read the projector {path}: {error.strerror}") from None
    if architecture != _PROJECTOR:
        raise StartupError(f"{path} is not a projector: pass the model's mmproj file")
    return path


def is_whole(path: Path) -> bool:
    try:
        checked_header(path)
    except (StartupError, OSError):
        return False
    return True


def own_heads(path: Path) -> tuple[str, int]:
    """The architecture, and how many MTP heads the files hold. Metadata may promise heads that were left out."""
    with path.open("rb") as file:
        if b".nextn_predict_layers" not in file.read(HEAD_BYTES):  # spares most models a walk of the vocabulary
            return "", 0
    headers = [checked_header(shard) for shard in shard_paths(path)]
    return headers[0].architecture.decode(errors="replace"), sum(header.heads for header in headers)


def checked_header(path: Path, reader: Callable[[mmap.mmap], "Header"] | None = None) -> "Header":
    size = path.stat().st_size
    if size == 0:
        raise StartupError(f"{path} is empty: download it again")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if not b"GGUF".startswith(data[:4]):
            raise StartupError(f"{path} is not a GGUF file: {_advice(path, data[:64])}")
        header = (reader or Header)(data)
        try:
            if (version := header.u32()) not in (2, 3):
                raise StartupError(f"{path} has GGUF version {version}: get a file of version 2 or 3")
            needed = header.read_file_size()
        except (struct.error, OverflowError):
            raise StartupError(f"{path} is truncated inside its header: download it again") from None
        except (KeyError, ZeroDivisionError):
            raise StartupError(f"{path} has a corrupt header: download it again") from None
    if size < needed:
        raise StartupError(f"{path} is truncated, {size:,} of {needed:,} bytes: download it again")
    return header


def _advice(path: Path, start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, so run `git lfs pull`"
    if path.suffix == ".safetensors":
        return "pass the folder that holds it and config.json"
    return "pass a .gguf file or a folder of safetensors"


@cache
def _type_sizes() -> dict[int, tuple[int, int]]:
    import gguf  # slow to import, and --help has no need of it

    return {int(kind): sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}


class Header:
    """A cursor that skips what it can. gguf.GGUFReader takes seconds over a vocabulary."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.offset = 4
        self.architecture = b""
        self.alignment = 32
        self.heads = 0
        self.parameters = 0

    def read_file_size(self) -> int:
        """How long the file must be to hold its last tensor."""
        tensor_count, key_count = self.u64(), self.u64()
        for _ in range(key_count):
            self.read_entry()
        if tensor_count == 0:  # the first shard may hold metadata alone
            return self.offset
        data_size = max(self.tensor_end() for _ in range(tensor_count))
        return self.offset + -self.offset % self.alignment + data_size

    def read_entry(self) -> None:
        key, kind = self.string(), self.u32()
        if (key, kind) == (b"general.alignment", _UINT32):
            self.alignment = self.u32()
        elif (key, kind) == (b"general.architecture", STRING):
            self.architecture = self.string()
        else:
            self.skip(kind)

    def tensor_end(self) -> int:
        self.heads += self.string().endswith(b".nextn.eh_proj.weight")
        rank = self.u32()
        if rank > 4:
            raise KeyError(rank)
        weights = math.prod(self.u64() for _ in range(rank))
        self.parameters += weights
        block_weights, block_bytes = _type_sizes().get(self.u32(), _ONE_BIT)
        return self.u64() + weights * block_bytes // block_weights

    def skip(self, kind: int) -> None:
        count = 1
        if kind == ARRAY:
            kind, count = self.u32(), self.u64()
        if kind != STRING:
            self.offset += count * _SCALAR_BYTES[kind]
            return
        # Locals only: this runs once for every token and merge.
        data, offset, length_at = self.data, self.offset, _U64.unpack_from
        for _ in range(count):
            offset += 8 + length_at(data, offset)[0]
        self.offset = offset

    def string(self, most: int = 64) -> bytes:
        """The start of a string: enough to compare, and bounded if its length is corrupt."""
        length = self.u64()
        self.offset += length
        return self.data[self.offset - length : self.offset - length + min(length, most)]

    def u32(self) -> int:
        return self._number(_U32)

    def u64(self) -> int:
        return self._number(_U64)

    def _number(self, layout: struct.Struct) -> int:
        value: int = layout.unpack_from(self.data, self.offset)[0]
        self.offset += layout.size
        return value
