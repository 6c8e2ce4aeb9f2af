"""Keeps our downloads from `hf cache prune`, which deletes every revision that no file under `refs/` names."""

from contextlib import suppress

from slotwise.server.models.cache import write_whole
from slotwise.server.models.hub import OUR_REFS, files_in, known_commits, listed_repos, repo_folder, snapshot
from slotwise.server.models.importer.checkpoint import DESCRIPTION_FILES


def protect_downloads() -> None:
    """Covers every repository, since earlier versions of slotwise wrote no refs."""
    for repo in listed_repos():
        with suppress(OSError):  # the cache may be read-only
            protect(repo)


def protect(repo: str) -> None:
    """`main` names one revision, and quants come from several. Each gets a ref until a newer one has all its files."""
    refs = repo_folder(repo) / "refs"
    newer: set[str] = set()
    for commit in known_commits(repo):
        names = files_in(snapshot(repo, commit))
        weights = {name for name in names if name.endswith((".gguf", ".safetensors"))}
        used = weights | names.intersection(DESCRIPTION_FILES)
        ours = _our_ref(commit)
        if not weights or used <= newer:
            (refs / ours).unlink(missing_ok=True)
            continue
        newer |= used
        for ref in ("main", ours):
            if not (refs / ref).exists():
                _point(repo, ref, commit)


def is_protected(repo: str, commit: str) -> bool:
    return (repo_folder(repo) / "refs" / _our_ref(commit)).exists()


def move_main(repo: str, commit: str) -> None:
    """After a download, as other Hugging Face tools do."""
    protect(repo)  # or the revision that `main` leaves could be forgotten
    _point(repo, "main", commit)
    protect(repo)


def _our_ref(commit: str) -> str:
    return f"{OUR_REFS}/{commit[:12]}"


def _point(repo: str, ref: str, commit: str) -> None:
    # `hf` takes any other file under refs/ for a broken ref, so the temporary one lies outside.
    write_whole(repo_folder(repo) / "refs" / ref, commit, scratch=repo_folder(repo))
