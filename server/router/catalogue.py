"""Every model that a router can load, with the settings that it would get."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from slotwise.server.api.dialects.ollama.wire import own_name
from slotwise.server.errors import StartupError
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.flags.text_files import read_text_file
from slotwise.server.loading.engine_options import model_source
from slotwise.server.models.child import run_in_child
from slotwise.server.models.converted import weight_type_of
from slotwise.server.models.found import Found
from slotwise.server.models.locate import DEFAULT_REPO, on_disk
from slotwise.server.models.ollama_store import ollama_problem
from slotwise.server.router.presets import (
    EVERY_MODEL,
    FLAGS,
    ROUTERS_OWN,
    Options,
    Section,
    arguments_of,
    options_of,
    read_presets,
)
from slotwise.server.router.preview import Preview, file_stamp, preview
from slotwise.server.router.sources import served_models

log = logging.getLogger("slotwise")

_STOP_SECONDS = 10
_CONFIGURED = ("preset", "models_dir")
_OURS = (*_CONFIGURED, "cache")  # the other sources are other programs' folders
_TEXT_FILES = ("chat_template_file", "system_prompt_file", "grammar_file", "json_schema_file")


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """A model that is running must be loaded again if its spec no longer compares equal."""

    name: str
    settings: Settings
    source: str = field(default="preset", compare=False)  # or "cache", "models_dir", or another program's folder
    options: Options = field(default_factory=dict, compare=False)
    found: Found | None = field(default=None, compare=False)  # nothing if it has yet to be downloaded
    preview: Preview = field(default=Preview(), compare=False)
    pinned: bool = field(default=False, compare=False)
    load_on_startup: bool = field(default=False, compare=False)
    stop_timeout: int = field(default=_STOP_SECONDS, compare=False)

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(alias for alias in self.settings.aliases if alias != self.name)

    @property
    def problem(self) -> str:
        """Why it could not load, if that is known without trying."""
        path, seen = self.found.path if self.found else None, self.preview
        return seen.problem if seen.problem and path and not path.is_dir() and file_stamp(path) == seen.stamp else ""


def scan(settings: Settings) -> list[ModelSpec]:
    """Read the catalogue in a short-lived process, as walking vocabularies would pause the streams. This blocks."""
    specs: list[ModelSpec] = run_in_child("listing the models", f"{__name__}:read_catalogue", settings)
    return specs


def read_catalogue(settings: Settings) -> list[ModelSpec]:
    """In the order of their names."""
    if not settings.is_router:  # one model, which may sleep
        name = (*settings.aliases, settings.model or settings.hf_repo or DEFAULT_REPO)[0]
        return [_with_files(ModelSpec(name, settings, load_on_startup=True), _files_of(settings))]
    if settings.aliases:
        raise StartupError("--alias names one model: with several, put `alias` in a section of --models-preset")
    for name in _TEXT_FILES:  # or every model would fail as it loads
        if path := getattr(settings, name):
            read_text_file(path, FLAGS[name].spellings[-1])
    models = served_models(settings)
    sections, warnings = read_presets(settings.models_preset, models) if settings.models_preset else ({}, [])
    for warning in warnings:
        log.warning("%s", warning)
    shared = sections.pop(EVERY_MODEL, Section())
    typed = {name: given for name, given in options_of(settings.arguments).items() if name not in ROUTERS_OWN}
    specs, hidden = [], set()
    for name in sorted(models.keys() | sections.keys()):
        section = sections.get(name, Section())
        source = "preset" if name in sections else models[name].source.replace("converted", "cache")
        traits = shared.traits | section.traits
        if source not in _OURS:  # [*] must not load all that another program has ever downloaded
            traits.pop("load-on-startup", None)
        try:
            options = shared.options | section.options | typed
            spec = _combine(name, source, models.get(name), options, traits, settings)
        except StartupError as error:
            raise StartupError(f"model {name!r}: {error}") from None
        specs.append(spec)
        if traits.get("dedup-cache-models") and source == "preset" and spec.found:
            hidden.add(spec.found.path)
    specs = [spec for spec in specs if spec.source in _CONFIGURED or not (spec.found and spec.found.path in hidden)]
    specs = _without_namesakes(specs)
    _refuse_clashes(specs)
    for spec in specs:
        if spec.problem:
            log.warning("model %r cannot load: %s", spec.name, spec.problem)
        elif spec.found and spec.found.warning:
            log.warning("%s", spec.found.warning)
    return specs


def _combine(
    name: str, source: str, found: Found | None, options: Options, traits: dict[str, int], router: Settings
) -> ModelSpec:
    if options.keys() & {"model", "hf_repo"}:
        found = _files_of(_settings_of(options, router))
    elif found:
        options = _naming(found) | options
    else:
        loose = "; keys for every model go under [*], not above the first section" * (name == "default")
        raise StartupError(f"there is no such file or download: give its section a `model` or an `hf-repo`{loose}")
    settings = _settings_of(options, router)
    spec = ModelSpec(
        name,
        replace(settings, aliases=(name, *settings.aliases)),
        source,
        options,
        pinned=bool(traits.get("pin")),
        load_on_startup=bool(traits.get("load-on-startup")),
        stop_timeout=traits.get("stop-timeout", _STOP_SECONDS),
    )
    return _with_files(spec, found)


def with_download(spec: ModelSpec) -> ModelSpec:
    """For a model whose files have arrived since the catalogue was read."""
    return _with_files(spec, _files_of(spec.settings))


def _with_files(spec: ModelSpec, found: Found | None) -> ModelSpec:
    settings, seen = spec.settings, preview(found.path if found else None)
    if found and (problem := ollama_problem(found)):
        seen = replace(seen, problem=problem, stamp=file_stamp(found.path))
    if settings.embeddings or settings.reranking:
        seen = replace(seen, purpose="reranking" if settings.reranking or settings.pooling == "rank" else "embeddings")
    elif spec.options and not spec.options.keys() & {"embeddings", "reranking"}:
        # Served alone, a model that could also write text waits for a flag. In a folder there is no place for one.
        settings = replace(settings, embeddings=seen.purpose == "embeddings", reranking=seen.purpose == "reranking")
    elif seen.purpose != "decisions" and not seen.is_encoder:
        seen = replace(seen, purpose="chat")
    sees = settings.mmproj_auto and bool(settings.mmproj or seen.sees or (found and found.projector))
    return replace(spec, settings=settings, found=found, preview=replace(seen, sees=sees))


def _naming(found: Found) -> Options:
    if found.repo and found.path.is_dir():  # so that it shares its converted file with -hf
        return {"hf_repo": [("--hf-repo", found.repo)]}
    if found.source == "converted":
        return {"hf_repo": [("--hf-repo", found.repo)], "weight_type": [("--weight-type", weight_type_of(found))]}
    projector: Options = {"mmproj": [("--mmproj", str(found.projector))]} if found.projector else {}
    return {"model": [("--model", str(found.path))], **projector}


def _settings_of(options: Options, router: Settings) -> Settings:
    withheld = {FLAGS[name].env for name in ROUTERS_OWN}
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    file_values = {name: value for name, value in router.file_values.items() if name not in ROUTERS_OWN}
    return parse_settings(arguments_of(options), environment, Settings, file_values)


def _files_of(settings: Settings) -> Found | None:
    return on_disk(model_source(settings))


def _without_namesakes(specs: list[ModelSpec]) -> list[ModelSpec]:
    """What another program downloads must not take a name from our models, even as Ollama's clients write it."""
    taken = {own_name(name) for spec in specs if spec.source in _OURS for name in (spec.name, *spec.aliases)}
    return [spec for spec in specs if spec.source in _OURS or own_name(spec.name) not in taken]


def _refuse_clashes(specs: Iterable[ModelSpec]) -> None:
    taken: dict[str, str] = {}
    for spec in specs:
        for name in (spec.name, *spec.aliases):
            if taken.setdefault(name, spec.name) != spec.name:
                raise StartupError(f"the name {name!r} belongs to both {taken[name]!r} and {spec.name!r}")
