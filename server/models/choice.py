"""Which files of a repository a request means. Pure: names in, names out."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from slotwise.server.errors import StartupError
from slotwise.server.models.gguf_file import model_stem, shard_names
from slotwise.server.models.importer import WEIGHT_TYPES
from slotwise.server.models.importer.checkpoint import CONFIG, DESCRIPTION_FILES, INDEX, SINGLE_WEIGHTS

PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")

# GGUF files that are published beside a model: projectors, importance matrices and draft heads.
# A head's mark is in lower case: "-MTP-" names a whole model that has its heads built in.
_COMPANION = re.compile("(?i:mmproj|imatrix)|mtp-|dflash-|eagle3-|dspark-")
_REQUEST = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?::([\w.-]*))?", re.ASCII)


@dataclass(frozen=True)
class HubRequest:
    repo: str
    quant: str = ""
    file: str = ""
    projector: bool = True

    @classmethod
    def parse(cls, text: str, file: str = "", projector: bool = True) -> "HubRequest":
        parts = _REQUEST.fullmatch(text)
        if not parts or "--" in parts[1] or ".." in parts[1]:
            raise StartupError(f"{text!r} is not a repository name: write -hf OWNER/NAME[:QUANT]")
        return cls(parts[1], parts[2] or "", file, projector)


@dataclass(frozen=True)
class Choice:
    """GGUF shards, or the small files of a checkpoint, whose index names its weights."""

    files: list[str]
    is_gguf: bool
    projector: str = ""

    @property
    def all_files(self) -> list[str]:
        return [*self.files, self.projector] if self.projector else self.files


def choose(request: HubRequest, files: Collection[str]) -> Choice:
    models = sorted({shard_names(name)[0] for name in files if is_gguf_model(name)})
    if request.file:
        if request.file not in files or not request.file.endswith(".gguf"):
            raise StartupError(
                f"{request.repo} has no GGUF file {request.file}: "
                + (f"pass one of {', '.join(models)}" if models else "leave out -hff")
            )
        return _gguf(request, request.file, files)

    for quant in [request.quant] if request.quant else PREFERRED_QUANTS:
        for name in models:
            if has_quant(name, quant):
                return _gguf(request, name, files)
    if models and not request.quant:
        return _gguf(request, models[0], files)

    convertible = CONFIG in files and (SINGLE_WEIGHTS in files or INDEX in files)
    if convertible and request.quant.lower() in ("", *WEIGHT_TYPES):
        return Choice([name for name in DESCRIPTION_FILES if name in files], is_gguf=False)
    quants = [quant_of(name) for name in models] + [kind.upper() for kind in WEIGHT_TYPES if convertible]
    if not quants:
        raise StartupError(f"{request.repo} holds no GGUF or safetensors model: pick a repository that does")
    raise StartupError(f"{request.repo} has no quant {request.quant}: use {', '.join(dict.fromkeys(quants))}")


def has_quant(name: str, quant: str) -> bool:
    # Whole words only, or F16 would match BF16 and Q4_K would match Q4_K_M.
    return bool(re.search(rf"(?<![^-./]){re.escape(quant)}[-.]", name, re.IGNORECASE))


def is_gguf_model(name: str) -> bool:
    return name.endswith(".gguf") and not _COMPANION.search(PurePosixPath(name).name)


def quant_of(name: str) -> str:
    return re.split(r"[-./]", model_stem(name))[-1].upper()


def _gguf(request: HubRequest, name: str, files: Collection[str]) -> Choice:
    shards = shard_names(name)
    for shard in shards:
        if shard not in files:
            raise StartupError(f"{request.repo} lacks the shard {shard}: pick another quant")
    return Choice(shards, is_gguf=True, projector=_projector_for(name, files) if request.projector else "")


def _projector_for(model: str, files: Collection[str]) -> str:
    """As in llama-server: from the model's folder or the nearest above it, with the nearest number of bits."""
    folders = PurePosixPath(model).parents
    paths = [PurePosixPath(name) for name in sorted(files) if name.endswith(".gguf")]
    found = [path for path in paths if "mmproj" in path.name.lower() and path.parent in folders]
    found.sort(key=lambda path: (-len(path.parts), abs(_bits(path.name) - _bits(model))))
    return str(found[0]) if found else ""


def _bits(name: str) -> int:
    digits = re.search(r"\d+", quant_of(name))
    return int(digits[0]) if digits else 0
