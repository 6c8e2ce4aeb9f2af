"""Deletes downloads and conversions, and never another program's file. It runs in a child process, or as a command."""

import shutil
from collections.abc import Collection
from pathlib import Path

from huggingface_hub import scan_cache_dir

from slotwise.server.errors import StartupError
from slotwise.server.models.cache import locked
from slotwise.server.models.converted import conversions, record_of
from slotwise.server.models.found import Found
from slotwise.server.models.hub import files_in, hub_cache, partial_files, repo_folder, snapshot
from slotwise.server.models.inventory import in_cache, leftovers
from slotwise.server.models.refs import protect
from slotwise.server.models.transfer import discard

_OWNERS = {"llama_cache": "llama-server", "lmstudio": "LM Studio", "ollama": "Ollama"}


def check_removable(found: Found) -> None:
    if found.source not in ("cache", "converted", "incomplete"):
        owner = _OWNERS.get(found.source)
        whose = f"belongs to {owner}, so remove it there" if owner else "is a file of your own"
        raise StartupError(f"{found.name} {whose}: slotwise only reads {found.path}")


def remove(models: Collection[Found], in_use: Collection[Path] = ()) -> None:
    """A projector stays if another model has it, or if it is `in_use`."""
    for found in models:
        check_removable(found)
    try:
        for found in models:
            if found.source == "converted":
                _remove_conversion(found)
            elif found.source == "incomplete":
                _remove_leftovers(found.repo)
            else:
                _remove_download(found, in_use)
    except OSError as error:
        raise StartupError(f"cannot delete {error.filename}: {error.strerror}; check its permissions") from None


def remove_with_conversions(found: Found, in_use: Collection[Path]) -> None:
    """To a router, a repository's safetensors and their conversions are one model, since either can start it."""
    is_checkpoint = found.source == "converted" or found.path.is_dir()
    made = [one for one in conversions() if is_checkpoint and one.repo == found.repo and one.path not in in_use]
    remove([found, *made], in_use)


def _remove_conversion(found: Found) -> None:
    home = found.path.parent
    with locked(home):
        for path in found.files:
            path.unlink(missing_ok=True)
        if not any(home.glob("*.gguf")):
            record_of(home).unlink(missing_ok=True)
            (home / ".partial").unlink(missing_ok=True)  # the lock's file stays, since a process may be waiting on it


def _remove_leftovers(repo: str) -> None:
    if not all(discard(repo, partial) for partial in partial_files(repo)):
        raise StartupError(f"{repo} is being downloaded: stop that first")
    delete_from_cache(repo, leftovers(repo))


def _remove_download(found: Found, in_use: Collection[Path]) -> None:
    """From every revision, or an older one would take its place."""
    snapshots = snapshot(found.repo, "")

    def name_of(path: Path) -> str:
        return "/".join(path.relative_to(snapshots).parts[1:])

    others = [one.projector for one in in_cache() if one.repo == found.repo and one.path != found.path]
    kept = {name_of(path) for path in (*others, *in_use) if path and path.is_relative_to(snapshots)}
    names = set(map(name_of, found.files)) - kept
    everywhere = [path for path in snapshots.rglob("*") if path.is_file()]
    weights = found.path.is_dir()  # another revision may have been split into other shards
    doomed = [path for path in everywhere if name_of(path) in names or (weights and path.suffix == ".safetensors")]
    delete_from_cache(found.repo, doomed)


def delete_from_cache(repo: str, paths: Collection[Path]) -> None:
    """Delete these files of snapshots, and the blobs that no other file links to."""
    cache, wanted = scan_cache_dir(hub_cache()), {path.parent.resolve() / path.name for path in paths}
    revisions = [revision for found in cache.repos for revision in found.revisions]
    cache.delete_files(*(file for one in revisions for file in one.files if file.file_path in wanted)).execute()
    if any(path.is_file() for path in paths):  # the library only logs a failure
        raise StartupError(f"cannot delete from {repo_folder(repo)}: check its permissions, and `hf cache ls`")
    protect(repo)
    if not any(files_in(repo_folder(repo) / part) for part in ("snapshots", "blobs")):
        shutil.rmtree(repo_folder(repo), ignore_errors=True)
