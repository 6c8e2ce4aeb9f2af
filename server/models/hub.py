"""Find a repository's model in the Hugging Face cache, and download it only if it is not there.

The cache is read directly: importing huggingface_hub would cost every start time and memory.
"""

import hashlib
import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models.cache import atomically, cache_dir, locked, user_cache_home
from slotwise.server.models.child import run_in_child
from slotwise.server.models.choice import PREFERRED_QUANTS, Choice, HubRequest, choose, has_quant
from slotwise.server.models.importer.checkpoint import (
    GENERATION_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    usual_files,
    weight_names,
)

OUR_REFS = "slotwise"  # a folder under refs/

log = logging.getLogger("slotwise")


@dataclass(frozen=True)
class Fetched:
    path: Path  # the first GGUF shard, or the folder of a safetensors checkpoint
    projector: Path | None = None

    @classmethod
    def of(cls, folder: Path, gguf: Choice) -> "Fetched":
        return cls(folder / gguf.files[0], folder / gguf.projector if gguf.projector else None)


def fetch(request: HubRequest, token: str, offline: bool) -> Fetched:
    if found := cached(request, any_quant=False):
        return found
    if is_offline(offline):
        if found := cached(request, any_quant=True):
            return found
        wanted = " ".join(filter(None, (request.repo, request.file or request.quant)))
        raise StartupError(f"{wanted} is not in the cache: start once without --offline or HF_HUB_OFFLINE")
    try:
        downloaded: Fetched = run_in_child(
            f"the download of {request.repo}", "slotwise.server.models.download:download", request, token
        )
    except StartupError as error:
        if not (found := cached(request, any_quant=True)):
            raise
        log.warning("Using the cached %s, because %s", found.path.name, error)
        return found
    return downloaded


def is_offline(flag: bool) -> bool:
    return flag or os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true")


def hub_cache() -> Path:
    """Where huggingface_hub keeps its downloads, by its own rules."""
    environment = os.environ.get
    home = environment("HF_HOME") or user_cache_home() / "huggingface"
    folder = environment("HF_HUB_CACHE") or environment("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    return Path(os.path.expandvars(folder)).expanduser()


def snapshot(repo: str, commit: str) -> Path:
    return repo_folder(repo) / "snapshots" / commit


def remember_listing(repo: str, commit: str, files: list[str]) -> None:
    """Keep a commit's file names, so a later start makes the same choice and sees what is missing."""
    folder = _listings(repo)
    with locked(folder), atomically(folder / f"{commit}.json") as partial:
        partial.write_text(json.dumps(files))


def was_listed(repo: str) -> bool:
    """Whether slotwise has ever asked the hub for it."""
    return _listings(repo).is_dir() or (repo_folder(repo) / "refs" / OUR_REFS).is_dir()


def listed_repos() -> list[str]:
    return sorted(map(repo_of, cache_dir().glob("listings/*")))


def repo_of(folder: Path) -> str:
    return folder.name.removeprefix("models--").replace("--", "/")


def cached(request: HubRequest, any_quant: bool) -> Fetched | None:
    for commit in known_commits(request.repo):
        folder = snapshot(request.repo, commit)
        present = files_in(folder)
        listing = None if any_quant else _listing(request.repo, commit)
        with suppress(StartupError):  # this commit has nothing that fits
            choice = choose(request, listing or present)
            if not choice.is_gguf:
                # Earlier versions did not fetch generation_config.json, and what they fetched must still start.
                needed = {*choice.files, *weight_names(folder), TOKENIZER} - {GENERATION_CONFIG}
                if not _listing(request.repo, commit):
                    needed |= {TOKENIZER_CONFIG} if any_quant else usual_files(folder)
                if needed <= present:
                    return Fetched(folder)
            elif present.issuperset(choice.all_files):
                # With no listing, the hub may hold a quant that we would prefer to this one.
                named = request.quant or request.file
                if any_quant or listing or named or has_quant(choice.files[0], PREFERRED_QUANTS[0]):
                    return Fetched.of(folder, choice)
    return None


def known_commits(repo: str) -> list[str]:
    """The main branch as it was last downloaded, then the commits that we listed, newest first, or gave a ref."""
    refs = repo_folder(repo) / "refs"
    listings = sorted(_listings(repo).glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)
    ours = map(_commit_of, sorted(refs.glob(f"{OUR_REFS}/*")))
    commits = [_commit_of(refs / "main"), *(path.stem for path in listings), *ours]
    return [commit for commit in dict.fromkeys(commits) if commit.isalnum()]


def _commit_of(ref: Path) -> str:
    with suppress(FileNotFoundError):
        return ref.read_text(errors="replace").strip()
    return ""


def files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def partial_suffix(name: str) -> str:
    """Ends the name of a file's unfinished download. It ties the versions of one file together."""
    return f".slotwise-{hashlib.sha256(name.encode()).hexdigest()[:8]}.incomplete"


def partial_files(repo: str) -> list[Path]:
    return sorted(repo_folder(repo).glob("blobs/*.slotwise-*.incomplete"))


def _listing(repo: str, commit: str) -> list[str] | None:
    try:
        return list(json.loads((_listings(repo) / f"{commit}.json").read_text()))
    except (OSError, ValueError):
        return None


def _listings(repo: str) -> Path:
    return cache_dir() / "listings" / repo.replace("/", "--")


def repo_folder(repo: str) -> Path:
    return hub_cache() / f"models--{repo.replace('/', '--')}"
