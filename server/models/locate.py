"""The entry point: what the user named -> a whole GGUF file on disk."""

import logging
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models import hub
from slotwise.server.models.choice import HubRequest
from slotwise.server.models.converted import converted
from slotwise.server.models.gguf_file import check_projector, first_shard
from slotwise.server.models.importer import WEIGHT_TYPES
from slotwise.server.models.importer.checkpoint import has_projector
from slotwise.server.models.refs import protect_downloads

DEFAULT_REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"

log = logging.getLogger("slotwise")


@dataclass(frozen=True)
class ModelSource:
    path: str = ""  # -m
    repo: str = ""  # -hf repo[:quant]
    file: str = ""  # -hff
    token: str = ""  # --hf-token
    offline: bool = False
    weight_type: str = "q8_0"
    projector: bool = True  # also fetch or convert the projector that comes with the model


@dataclass(frozen=True)
class LocalModel:
    path: Path  # the first shard, if split
    name: str  # -m or -hf as typed, which is what llama-server shows
    projector: Path | None = None


def locate(source: ModelSource) -> LocalModel:
    """Blocks while it downloads or converts. Both happen once, in a child process."""
    if source.path and source.repo:
        raise StartupError("-m and -hf both name a model: pass only one of them")
    if source.file and not source.repo:
        raise StartupError("-hff names a file in a repository: add -hf OWNER/NAME")
    weight_type = source.weight_type.lower()
    if weight_type not in WEIGHT_TYPES:
        raise StartupError(f"unknown --weight-type {source.weight_type}: use {', '.join(WEIGHT_TYPES)}")
    protect_downloads()
    try:
        if source.path:
            return _from_disk(source, weight_type)
        return _from_hub(source, weight_type)
    except OSError as error:
        raise StartupError(
            f"cannot read {error.filename or 'the model'}: {error.strerror}; check its permissions"
        ) from error


def _from_disk(source: ModelSource, weight_type: str) -> LocalModel:
    path = Path(source.path).expanduser()
    if path.is_dir():
        return _from_checkpoint(path, path.resolve().name, source.path, weight_type, source.projector)
    if not path.exists():
        raise StartupError(f"{path} does not exist: check the path, or use -hf for a Hugging Face repository")
    return LocalModel(first_shard(path), source.path)


def _from_hub(source: ModelSource, weight_type: str) -> LocalModel:
    if not source.repo:
        log.info(
            "No model given: serving the small %s. Pick a larger one with -hf OWNER/NAME[:QUANT] or -m FILE",
            DEFAULT_REPO,
        )
    name = source.repo or DEFAULT_REPO
    request = HubRequest.parse(name, source.file, source.projector)
    found = hub.fetch(request, source.token, source.offline)
    if found.path.is_dir():
        weight_type = request.quant.lower() or weight_type
        return _from_checkpoint(found.path, request.repo.rpartition("/")[2], name, weight_type, source.projector)
    return LocalModel(first_shard(found.path), name, found.projector and check_projector(found.projector))


def _from_checkpoint(folder: Path, title: str, name: str, weight_type: str, projector: bool) -> LocalModel:
    path = converted(folder, title, weight_type)
    if projector and has_projector(folder):
        return LocalModel(path, name, converted(folder, title, weight_type, projector=True))
    return LocalModel(path, name)
