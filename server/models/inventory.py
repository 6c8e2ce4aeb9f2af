"""Every model on this machine, by name."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models import hub
from slotwise.server.models.cache import expanded
from slotwise.server.models.choice import HubRequest, is_gguf_model
from slotwise.server.models.converted import conversions, without_source
from slotwise.server.models.found import Found, first_shards, gguf_names, visible
from slotwise.server.models.gguf_file import model_stem, shard_names
from slotwise.server.models.importer.checkpoint import CONFIG, weight_names
from slotwise.server.models.other_programs import in_other_programs


def all_models() -> list[Found]:
    """Of two with one name, the first is served."""
    return [*in_cache(), *conversions(), *in_other_programs()]


def named(name: str, models: list[Found]) -> list[Found]:
    """Those of exactly this name, or else in another case, with Ollama's default tag, or with any quant."""
    exact = [found for found in models if found.name == name]
    alike = [found for found in models if found.name.lower() in (name.lower(), f"{name.lower()}:latest")]
    return exact or alike or [found for found in models if found.name.lower().rpartition(":")[0] == name.lower()]


def in_cache() -> Iterator[Found]:
    """A GGUF is named OWNER/REPO:QUANT, and safetensors OWNER/REPO."""
    for folder in sorted(hub.hub_cache().glob("models--*")):
        with suppress(OSError):  # in a shared cache, it may be another user's
            yield from _of_repo(hub.repo_of(folder))


def _of_repo(repo: str) -> Iterator[Found]:
    snapshots = hub.snapshot(repo, "")
    files = {"/".join(path.relative_to(snapshots).parts[1:]) for path in snapshots.rglob("*.gguf")}
    for name, file in gguf_names(repo, files).items():
        if fetched := hub.cached(HubRequest(repo, file=file), any_quant=True):
            yield Found(fetched.path, fetched.projector, repo, name=name, source="cache")
    # Other programs fill the cache with safetensors that cannot be converted, so only our own downloads count.
    if not files and hub.was_listed(repo) and (fetched := hub.cached(HubRequest(repo), any_quant=False)):
        yield Found(fetched.path, repo=repo, name=repo, source="cache")


def incomplete() -> Iterator[Found]:
    """One for each repository with a download that has broken off, or is still running."""
    for repo in hub.listed_repos():
        with suppress(OSError):
            if leftovers(repo):
                yield Found(hub.repo_folder(repo), repo=repo, name=repo, source="incomplete")


def leftovers(repo: str) -> list[Path]:
    """The parts of files, and the whole shards of models that lack others."""
    shards = []
    for folder in (hub.snapshot(repo, commit) for commit in hub.known_commits(repo)):
        files = hub.files_in(folder)
        shards += [folder / name for name in files if is_gguf_model(name) and not files.issuperset(shard_names(name))]
        with suppress(StartupError):
            if not files.issuperset(weights := weight_names(folder)):
                shards += [folder / name for name in files.intersection(weights)]
    return hub.partial_files(repo) + shards


def in_folder(folder: str, weight_type: str) -> list[Found]:
    """--models-dir: each file is a model, and so is each subfolder."""
    try:
        paths = visible(expanded(folder)) if folder else []
    except OSError as error:
        raise StartupError(f"--models-dir {folder}: {error.strerror}") from None
    found = {model_stem(path.name): Found(path) for path in first_shards(paths)}
    for subfolder in filter(Path.is_dir, paths):
        with suppress(PermissionError):  # lost+found, for one
            if model := _of_subfolder(subfolder, weight_type):
                found[subfolder.name] = model
    return [replace(model, name=name, source="models_dir") for name, model in found.items()]


def _of_subfolder(folder: Path, weight_type: str) -> Found | None:
    files = visible(folder)
    if models := first_shards(files):
        projectors = [path for path in files if path.suffix == ".gguf" and "mmproj" in path.name.lower()]
        sharded = [path for path in models if len(shard_names(path.name)) > 1]
        return Found((sharded or models)[0], next(iter(projectors), None))
    if folder / CONFIG in files and any(path.suffix == ".safetensors" for path in files):
        return Found(folder)
    return without_source(folder, weight_type)
