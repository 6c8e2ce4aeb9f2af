"""Downloads a repository's model. It runs in a child process."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from slotwise.server.errors import StartupError
from slotwise.server.models.choice import HubRequest, choose
from slotwise.server.models.hub import Fetched, files_in, hub_cache, known_commits, remember_listing, snapshot
from slotwise.server.models.importer.checkpoint import weight_names
from slotwise.server.models.refs import is_protected, move_main
from slotwise.server.models.removal import delete_from_cache
from slotwise.server.models.transfer import Progress, RemoteFile, discard_outdated, transfer

_LISTING_TIMEOUT_S = 20
_REPORT_EVERY_S = 0.2

Report = Callable[[str, int, int], object]  # of a URL: the bytes done, and the total

log = logging.getLogger("slotwise")


def download(request: HubRequest, token: str, report: Report | None = None) -> Fetched:
    """Fetch the newest revision. A file appears in its snapshot only once it is whole."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # a failure gets one line, from us
    constants.HF_HUB_DISABLE_TELEMETRY = True  # or the library calls huggingface.co, whatever MODEL_ENDPOINT says
    repo, headers = request.repo, build_hf_headers(token=token or None, library_name="slotwise")
    commit, files = _list(repo, headers)
    choice = choose(request, files)
    remember_listing(repo, commit, files)
    folder = snapshot(repo, commit)

    def get(names: list[str]) -> None:
        for name in (name for name in names if not (folder / name).exists()):
            url = hf_hub_url(repo, name, revision=commit, endpoint=_endpoint())
            with _explained(repo, f"the download of {name} from {repo} failed"):
                file = RemoteFile.at(url, headers, repo, name)
                discard_outdated(file, files)
                with _showing(file, report) as progress:
                    transfer(file, folder / name, progress)

    log.info("Downloading %s into %s", f"{repo}/{choice.files[0]}" if choice.is_gguf else repo, hub_cache())
    get(choice.all_files)
    if not choice.is_gguf:
        from slotwise.server.models.importer.architectures import open_model

        open_model(folder, repo)  # refuse what cannot be converted before fetching gigabytes of it
        get(weight_names(folder))
    with _explained(repo, f"cannot record the download of {repo}"):
        move_main(repo, commit)
        _delete_replaced(repo, commit, set(choice.files if choice.is_gguf else weight_names(folder)))
    return Fetched.of(folder, choice) if choice.is_gguf else Fetched(folder)


def _endpoint() -> str:
    """MODEL_ENDPOINT is llama-server's variable."""
    endpoint = os.environ.get("MODEL_ENDPOINT") or os.environ.get("HF_ENDPOINT") or constants.ENDPOINT
    if not endpoint.lower().startswith(("http://", "https://")):
        raise StartupError(f"MODEL_ENDPOINT or HF_ENDPOINT is {endpoint!r}: begin it with http:// or https://")
    return endpoint.rstrip("/")


def _list(repo: str, headers: dict[str, str]) -> tuple[str, list[str]]:
    """The newest commit and its files. Their names become paths, so none may lead out of the cache."""
    with _explained(repo, f"cannot reach {_endpoint()} to list {repo}"):
        info = HfApi(_endpoint(), headers=headers).model_info(repo, timeout=_LISTING_TIMEOUT_S)
    if not info.sha or not info.sha.isalnum():
        raise StartupError(f"{_endpoint()} names no commit of {repo}: check MODEL_ENDPOINT and HF_ENDPOINT")
    paths = [PurePosixPath(file.rfilename) for file in info.siblings or []]
    return info.sha, [str(path) for path in paths if not path.is_absolute() and ".." not in path.parts]


def _delete_replaced(repo: str, newest: str, shards: set[str]) -> None:
    """Older shards that a broken download left, or that a revision kept for another quant would hide from a prune."""
    for commit in (commit for commit in known_commits(repo) if commit != newest):
        present = shards & files_in(folder := snapshot(repo, commit))
        if present and (present != shards or is_protected(repo, commit)):
            delete_from_cache(repo, [folder / name for name in present])


@contextmanager
def _showing(file: RemoteFile, report: Report | None) -> Iterator[Progress]:
    """Progress goes to `report`, or else to a bar if there is a terminal."""
    bar = tqdm(  # type: ignore[no-untyped-call]
        desc=file.name,
        initial=file.received(),
        total=file.size,
        unit="B",
        unit_scale=True,
        disable=True if report else None,
    )
    due = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal due
        if not report:
            bar.update(done - bar.n)
        elif done == total or time.monotonic() > due:
            due = time.monotonic() + _REPORT_EVERY_S
            report(file.url, done, total)

    with bar:
        yield progress


@contextmanager
def _explained(repo: str, failure: str) -> Iterator[None]:
    try:
        yield
    except StartupError:
        raise
    except GatedRepoError as error:
        raise StartupError(
            f"{repo} is gated: accept its terms at {_endpoint()}/{repo}, then pass --hf-token"
        ) from error
    except RepositoryNotFoundError as error:
        raise StartupError(
            f"repository {repo} was not found: check the name, or pass --hf-token if it is private"
        ) from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        advice = "check the name and --hf-token" if status in (401, 403, 404) else "try again later"
        raise StartupError(f"the hub answered HTTP {status} for {repo}: {advice}") from error
    except Exception as error:  # the HTTP client and the file system share no narrower base
        reason = str(error).partition("\n")[0] or type(error).__name__
        on_disk = isinstance(error, OSError) and error.errno
        advice = f"check the space and permissions of {hub_cache()}" if on_disk else "check the connection"
        raise StartupError(f"{failure} ({reason}): {advice} and start again") from error
