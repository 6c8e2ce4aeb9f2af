"""The models in --models-dir and in the Hugging Face cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models import hub
from slotwise.server.models.choice import HubRequest, is_gguf_model, quant_of
from slotwise.server.models.gguf_file import model_stem, shard_names
from slotwise.server.models.importer.checkpoint import CONFIG


@dataclass(frozen=True, slots=True)
class Found:
    path: Path  # a GGUF file, or a folder of safetensors
    projector: Path | None = None
    repo: str = ""  # if it lies in the cache


def in_folder(folder: Path) -> dict[str, Found]:
    """Each file is a model, and so is each subfolder."""
    try:
        paths = _visible(folder)
    except OSError as error:
        raise StartupError(f"--models-dir {folder}: {error.strerror}") from None
    found = {model_stem(path.name): Found(path) for path in _models(paths)}
    for subfolder in filter(Path.is_dir, paths):
        try:
            files = _visible(subfolder)
        except PermissionError:  # lost+found, for one
            continue
        if models := _models(files):
            projectors = [path for path in files if path.suffix == ".gguf" and "mmproj" in path.name.lower()]
            sharded = [path for path in models if len(shard_names(path.name)) > 1]
            found[subfolder.name] = Found((sharded or models)[0], next(iter(projectors), None))
        elif subfolder / CONFIG in files and any(path.suffix == ".safetensors" for path in files):
            found[subfolder.name] = Found(subfolder)
    return found


def _visible(folder: Path) -> list[Path]:
    """A name that is not printable, such as one in another encoding, could not be sent in JSON."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name.isprintable())


def _models(paths: list[Path]) -> list[Path]:
    firsts = [path for path in paths if path.name == shard_names(path.name)[0]]
    return [path for path in firsts if is_gguf_model(path.name) and path.is_file()]


def in_cache() -> dict[str, Found]:
    """A GGUF is named OWNER/REPO:QUANT, and safetensors OWNER/REPO."""
    repos = [folder.name.removeprefix("models--").replace("--", "/") for folder in hub.hub_cache().glob("models--*")]
    return {name: found for repo in sorted(repos) for name, found in _of_repo(repo)}


def _of_repo(repo: str) -> Iterator[tuple[str, Found]]:
    snapshots = hub.snapshot(repo, "")
    files = sorted({"/".join(path.relative_to(snapshots).parts[1:]) for path in snapshots.rglob("*.gguf")})
    for file in filter(is_gguf_model, files):
        if fetched := hub.cached(HubRequest(repo, file=file), any_quant=True):
            yield f"{repo}:{quant_of(file)}", Found(fetched.path, fetched.projector, repo)
    # Other programs fill the cache with safetensors that cannot be converted, so only our own downloads count.
    if not files and hub.was_listed(repo) and (fetched := hub.cached(HubRequest(repo), any_quant=False)):
        yield repo, Found(fetched.path, repo=repo)
