"""The entry point: what the user named -> a whole GGUF file on disk."""

import difflib
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models import hub
from slotwise.server.models.cache import expanded
from slotwise.server.models.choice import HubRequest
from slotwise.server.models.converted import converted, without_download, without_source
from slotwise.server.models.found import Found
from slotwise.server.models.gguf_file import check_projector, first_shard
from slotwise.server.models.importer import WEIGHT_TYPES
from slotwise.server.models.importer.checkpoint import has_projector
from slotwise.server.models.inventory import all_models, named
from slotwise.server.models.ollama_store import ADVICE, is_ollamas, ollama_problem
from slotwise.server.models.other_programs import downloaded_elsewhere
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

    @property
    def request(self) -> HubRequest:
        return HubRequest.parse(self.repo or DEFAULT_REPO, self.file, self.projector)

    @property
    def wanted_type(self) -> str:
        """What safetensors are converted to."""
        return (self.request.quant or self.weight_type).lower()


@dataclass(frozen=True)
class LocalModel:
    path: Path  # the first shard, if split
    name: str  # -m or -hf as typed, which is what llama-server shows
    projector: Path | None = None

    def refusal(self, cause: Exception) -> StartupError:
        """For a file that the engine would not load."""
        advice = f"; it is one of Ollama's files, some of which only Ollama loads, so {ADVICE}" * is_ollamas(self.path)
        return StartupError(f"cannot load {self.path}: {cause}{advice}")


def locate(source: ModelSource) -> LocalModel:
    """Blocks while it downloads or converts. Both happen once, in a child process."""
    if source.path and source.repo:
        raise StartupError("-m and -hf both name a model: pass only one of them")
    if source.file and not source.repo:
        raise StartupError("-hff names a file in a repository: add -hf OWNER/NAME")
    if source.weight_type.lower() not in WEIGHT_TYPES:
        raise StartupError(f"unknown --weight-type {source.weight_type}: use {', '.join(WEIGHT_TYPES)}")
    protect_downloads()
    try:
        return _made_ready(_at_path(source) if source.path else _from_hub(source), source)
    except OSError as error:
        raise StartupError(
            f"cannot read {error.filename or 'the model'}: {error.strerror}; check its permissions"
        ) from error


def on_disk(source: ModelSource) -> Found | None:
    """What `locate` would use without a network. It converts nothing, and a path that it gives need not exist."""
    if not source.path:
        return _downloaded(source, any_quant=True)
    with suppress(StartupError, OSError):
        return _at_path(source)
    return Found(expanded(source.path))


def _at_path(source: ModelSource) -> Found:
    """A path comes before a name that `slotwise models` lists."""
    path = expanded(source.path)
    if not path.is_file() and (found := without_source(path, source.weight_type.lower())):
        return found
    if path.exists():
        return Found(path)
    if not (models := named(source.path, listed := all_models())):
        close = difflib.get_close_matches(source.path, [found.name for found in listed], n=1)
        raise StartupError(
            f"{path} does not exist: check the path, pick a name from `slotwise models`"
            f"{f' such as {close[0]}' if close else ''}, or use -hf for a Hugging Face repository"
        )
    if len(names := dict.fromkeys(found.name for found in models)) > 1:
        raise StartupError(f"{source.path} names several models: pass one of {', '.join(names)}")
    return models[0]


def _from_hub(source: ModelSource) -> Found:
    if not source.repo:
        log.info(
            "No model given: serving the small %s. Pick a larger one with -hf OWNER/NAME[:QUANT] or -m FILE",
            DEFAULT_REPO,
        )
    if found := _downloaded(source, any_quant=False):
        return found
    try:
        fetched = hub.fetch(source.request, source.token, source.offline)
    except StartupError as error:
        if not (found := downloaded_elsewhere(source.request, any_quant=True)):
            raise
        log.warning("Using %s, because %s", found.name, error)
        return found
    return Found(fetched.path, fetched.projector, source.request.repo)


def _downloaded(source: ModelSource, any_quant: bool) -> Found | None:
    request = source.request
    if fetched := hub.cached(request, any_quant):
        return Found(fetched.path, fetched.projector, request.repo)
    conversion = None if request.file else without_download(request.repo, source.wanted_type)
    return conversion or downloaded_elsewhere(request, any_quant)


def _made_ready(found: Found, source: ModelSource) -> LocalModel:
    name = source.path or source.repo or DEFAULT_REPO
    if found.path.is_dir():
        title = found.repo.rpartition("/")[2] or found.path.resolve().name
        path = converted(found.path, title, source.wanted_type)
        if source.projector and has_projector(found.path):
            return LocalModel(path, name, converted(found.path, title, source.wanted_type, projector=True))
        return LocalModel(path, name)
    if problem := ollama_problem(found):
        raise StartupError(problem)
    if found.warning:
        log.warning("%s", found.warning)
    if found.name:
        log.info("Using %s%s", "the earlier conversion " * (found.source == "converted"), found.path)
    projector = found.projector if source.projector else None
    return LocalModel(first_shard(found.path), name, projector and check_projector(projector))
