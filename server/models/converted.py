"""A safetensors folder -> its GGUF in the cache, converting only if it is not there. It outlives the folder."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models import hub
from slotwise.server.models.cache import cache_dir, write_whole
from slotwise.server.models.child import run_in_child
from slotwise.server.models.found import Found
from slotwise.server.models.gguf_file import is_whole
from slotwise.server.models.importer import WEIGHT_TYPES
from slotwise.server.models.importer.checkpoint import CONFIG, source_files

_IMPORTER = Path(__file__).with_name("importer")
_RECORD_VERSION = 1


def converted(folder: Path, name: str, weight_type: str, projector: bool = False) -> Path:
    folder = folder.resolve()
    home = _root() / (re.sub(r"[^\w.-]", "_", name) + "-" + _digest([bytes(folder)]))
    kind = f"mmproj-{weight_type}" if projector else weight_type
    target = home / f"{kind}-{_fingerprint(folder)}.gguf"
    if not is_whole(target):
        run_in_child(
            f"the conversion of {name}",
            "slotwise.server.models.importer.convert:convert_once",
            *(folder, name, weight_type, target, projector),
        )
    with suppress(OSError):  # the cache may be read-only
        if not record_of(home).exists():
            write_whole(record_of(home), json.dumps({"version": _RECORD_VERSION, "source": str(folder)}), _root())
    return target


def record_of(home: Path) -> Path:
    """Says what the files in this folder of the cache were converted from."""
    return home.with_name(f"{home.name}.json")


def conversions() -> list[Found]:
    """Named REPO:TYPE or FOLDER:TYPE, newest first."""
    found = [one for home in _root().glob("*/") for one in _in_home(home, _source_of(home))]
    return sorted(found, key=lambda one: -one.path.stat().st_mtime_ns)


def without_source(folder: Path, weight_type: str) -> Found | None:
    """The last conversion of a folder that has since lost its checkpoint."""
    if _has_checkpoint(folder := folder.resolve()):
        return None
    found = (one for home in _root().glob(f"*-{_digest([bytes(folder)])}") for one in _in_home(home, folder))
    return next((one for one in found if weight_type_of(one) == weight_type and is_whole(one.path)), None)


def without_download(repo: str, weight_type: str) -> Found | None:
    """The last conversion of a repository that has since left the Hugging Face cache."""
    if any(_has_checkpoint(hub.snapshot(repo, commit)) for commit in hub.known_commits(repo)):
        return None
    found = (one for one in conversions() if one.repo == repo)
    return next((one for one in found if weight_type_of(one) == weight_type and is_whole(one.path)), None)


def weight_type_of(conversion: Found) -> str:
    return conversion.path.name.partition("-")[0]


def _in_home(home: Path, source: Path | None) -> Iterator[Found]:
    repo = hub.repo_of(source.parents[1]) if source and source.match("models--*/snapshots/*") else ""
    for kind in WEIGHT_TYPES:
        projector = min(home.glob(f"mmproj-{kind}-*.gguf"), default=None)
        for path in home.glob(f"{kind}-*.gguf"):
            yield Found(path, projector, repo, name=f"{repo or source or home.name}:{kind.upper()}", source="converted")


def _source_of(home: Path) -> Path | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return Path(json.loads(record_of(home).read_bytes())["source"])
    # Earlier versions wrote no record, but a download's folder can be worked out from its listing.
    folders = (
        hub.snapshot(repo, commit).resolve() for repo in hub.listed_repos() for commit in hub.known_commits(repo)
    )
    return next((folder for folder in folders if home.name.endswith(_digest([bytes(folder)]))), None)


def _has_checkpoint(folder: Path) -> bool:
    with suppress(StartupError):
        return folder / CONFIG in source_files(folder)
    return False


def _root() -> Path:
    return cache_dir() / "converted"


def _fingerprint(folder: Path) -> str:
    """Changes with the sources or the importer's code. Hashing the weights would slow every start."""
    stats = [(path.name, path.stat()) for path in source_files(folder)]
    sources = [f"{name} {stat.st_size} {stat.st_mtime_ns}".encode() for name, stat in stats]
    return _digest(sources + [path.read_bytes() for path in sorted(_IMPORTER.glob("*.py"))])


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
