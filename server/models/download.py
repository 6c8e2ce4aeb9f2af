"""The only code that talks to the hub. It runs in a child process."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_url, scan_cache_dir
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from slotwise.server.errors import StartupError
from slotwise.server.models.choice import HubRequest, choose
from slotwise.server.models.hub import Fetched, hub_cache, remember_listing, snapshot
from slotwise.server.models.importer.checkpoint import weight_names

_LISTING_TIMEOUT_S = 20
_REPORT_EVERY_S = 0.2

Report = Callable[[str, int, int], object]  # of a URL: the bytes done, and the total

log = logging.getLogger("slotwise")


def download(request: HubRequest, token: str, report: Report | None = None) -> Fetched:
    """huggingface_hub moves each file into its cache only once it has its full length."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # a failure gets one line, from us
    repo, api = request.repo, HfApi(token=token or None, library_name="slotwise")
    with _explained(repo, f"cannot reach {constants.ENDPOINT} to list {repo}"):
        info = api.model_info(repo, timeout=_LISTING_TIMEOUT_S)
    commit, files = str(info.sha), [file.rfilename for file in info.siblings or []]
    choice = choose(request, files)
    remember_listing(repo, commit, files)
    folder = snapshot(repo, commit)

    def get(names: list[str]) -> None:
        for name in names:
            with _explained(repo, f"the download of {name} from {repo} failed"):
                bar = report and _reporting(hf_hub_url(repo, name, revision=commit), report)
                api.hf_hub_download(repo, name, revision=commit, cache_dir=hub_cache(), tqdm_class=bar)

    log.info("Downloading %s into %s", f"{repo}/{choice.files[0]}" if choice.is_gguf else repo, hub_cache())
    get(choice.all_files)
    if choice.is_gguf:
        return Fetched.of(folder, choice)

    from slotwise.server.models.importer.architectures import open_model

    open_model(folder, repo)  # refuse what cannot be converted before fetching gigabytes of it
    get(weight_names(folder))
    return Fetched(folder)


def _reporting(url: str, report: Report) -> Any:
    """The library tells of progress only through its progress bars. A file's first bar counts the bytes written."""
    bars: list[tqdm] = []

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
            bars.append(self)
            self._reported_at = 0.0
            self.update(0)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self is bars[0] and (self.n == self.total or time.monotonic() > self._reported_at + _REPORT_EVERY_S):
                self._reported_at = time.monotonic()
                report(url, int(self.n), int(self.total or 0))

    return Bar


def delete(repo: str, paths: Collection[Path]) -> None:
    """Remove these files of a snapshot, or all that are in these folders, from every snapshot of the repository."""
    cache, snapshots = scan_cache_dir(hub_cache()), snapshot(repo, "")
    names = [Path(*path.relative_to(snapshots).parts[1:]) for path in paths]
    files = [
        file
        for found in cache.repos
        if (found.repo_type, found.repo_id) == ("model", repo)
        for revision in found.revisions
        for file in revision.files
        if any(file.file_path.is_relative_to(revision.snapshot_path / name) for name in names)
    ]
    cache.delete_files(*files).execute()
    if any(path.is_file() for path in paths):  # the library only logs a failure
        raise StartupError(f"cannot delete from {snapshots.parent}: check its permissions")


@contextmanager
def _explained(repo: str, failure: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        raise StartupError(
            f"{repo} is gated: accept its terms at {constants.ENDPOINT}/{repo}, then pass --hf-token"
        ) from error
    except RepositoryNotFoundError as error:
        raise StartupError(
            f"repository {repo} was not found: check the name, or pass --hf-token if it is private"
        ) from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        advice = "check the name and --hf-token" if status in (401, 403, 404) else "try again later"
        raise StartupError(f"the hub answered HTTP {status} for {repo}: {advice}") from error
    except Exception as error:  # the HTTP client, Xet and the file system share no narrower base
        reason = str(error).partition("\n")[0] or type(error).__name__
        on_disk = isinstance(error, OSError) and error.errno
        advice = f"check the space and permissions of {hub_cache()}" if on_disk else "check the connection"
        raise StartupError(f"{failure} ({reason}): {advice} and start again") from error
