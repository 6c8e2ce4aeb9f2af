"""Deletes downloads and conversions, and never another program's file. It runs in a child process, or as a command."""

import shutil
from collections.abc import Collection
from pathlib import Path

from huggingface_hub import scan_cache_dir

from slotwise.server.errors import StartupError
from slotwise.server.models.hub import files_in, hub_cache, repo_folder
from slotwise.server.models.refs import protect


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
