"""A safetensors folder -> its GGUF in the cache, converting only if it is not there."""

import hashlib
import re
from pathlib import Path

from slotwise.server.models.cache import cache_dir
from slotwise.server.models.child import run_in_child
from slotwise.server.models.gguf_file import is_whole
from slotwise.server.models.importer.checkpoint import source_files

_IMPORTER = Path(__file__).with_name("importer")


def converted(folder: Path, name: str, weight_type: str, projector: bool = False) -> Path:
    folder = folder.resolve()
    home = re.sub(r"[^\w.-]", "_", name) + "-" + _digest([bytes(folder)])
    kind = f"mmproj-{weight_type}" if projector else weight_type
    target = cache_dir() / "converted" / home / f"{kind}-{_fingerprint(folder)}.gguf"
    if not is_whole(target):
        run_in_child(
            f"the conversion of {name}",
            "slotwise.server.models.importer.convert:convert_once",
            *(folder, name, weight_type, target, projector),
        )
    return target


def _fingerprint(folder: Path) -> str:
    """Changes with the sources or the importer's code. Hashing the weights would slow every start."""
    stats = [(path.name, path.stat()) for path in source_files(folder)]
    sources = [f"{name} {stat.st_size} {stat.st_mtime_ns}".encode() for name, stat in stats]
    return _digest(sources + [path.read_bytes() for path in sorted(_IMPORTER.glob("*.py"))])


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
