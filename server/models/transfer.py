"""One file from the hub into its cache: resumed where it stopped, and checked before it gets its name.

huggingface_hub starts a file again in every process, and leaves the old part behind if it is killed.
"""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
from filelock import BaseFileLock, FileLock, Timeout
from huggingface_hub import constants, get_hf_file_metadata, get_session, hf_raise_for_status
from huggingface_hub.errors import HfHubHTTPError

from slotwise.server.errors import StartupError
from slotwise.server.models.hub import partial_files, partial_suffix, repo_folder

_RANGE_BYTES = 1 << 30  # the hub refuses to send a very large file in one reply
_PAUSES_S = (0, 1, 2, 4, 8, 15)  # before each further try, for as long as no new byte arrives
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LOCK_POLL_S = 0.2

Progress = Callable[[int, int], object]  # the bytes done, and the total

log = logging.getLogger("slotwise")


@dataclass(frozen=True, slots=True)
class RemoteFile:
    repo: str
    name: str
    url: str
    headers: dict[str, str]
    etag: str  # the digest of its content, and the name of its blob in the cache
    size: int  # 0 if the hub does not say

    @classmethod
    def at(cls, url: str, headers: dict[str, str], repo: str, name: str) -> "RemoteFile":
        about = get_hf_file_metadata(url, headers=headers, retry_on_errors=True)
        if not about.etag or not re.fullmatch(r"[\w-]+", about.etag):
            raise StartupError(f"{url} has no usable ETag: check MODEL_ENDPOINT and HF_ENDPOINT")
        return cls(repo, name, url, headers, about.etag, about.size or 0)

    @property
    def blob(self) -> Path:
        return repo_folder(self.repo) / "blobs" / self.etag

    @property
    def partial(self) -> Path:
        return self.blob.with_name(self.etag + partial_suffix(self.name))

    def received(self) -> int:
        with suppress(FileNotFoundError):
            return self.partial.stat().st_size
        return 0


def transfer(file: RemoteFile, target: Path, progress: Progress) -> None:
    """Make `target`, in a snapshot, a link to the whole file."""
    for folder in (file.blob.parent, target.parent):
        folder.mkdir(parents=True, exist_ok=True)
    with _taking_turns(file, progress):
        if not target.exists():
            if not file.blob.exists():
                _download(file, progress)
            target.unlink(missing_ok=True)  # a link whose blob has gone
            try:
                target.symlink_to(os.path.relpath(file.blob, target.parent))
            except OSError:  # the file system has no links
                file.blob.replace(target)
    progress(size := target.stat().st_size, size)


def discard_outdated(file: RemoteFile, listing: Collection[str]) -> None:
    """Delete our parts of this file's earlier versions, and of files that the repository no longer has."""
    others = tuple(partial_suffix(name) for name in listing if name != file.name)
    for partial in partial_files(file.repo):
        if partial != file.partial and not partial.name.endswith(others):
            discard(file.repo, partial)


def discard(repo: str, partial: Path) -> bool:
    """False if a process is writing to it."""
    with suppress(Timeout), _lock(repo, partial.name.partition(".")[0]).acquire(timeout=0):
        partial.unlink(missing_ok=True)
        return True
    return False


def _lock(repo: str, etag: str) -> BaseFileLock:
    """The lock that huggingface_hub takes for the same blob. The system frees that of a process that dies."""
    folder = repo_folder(repo)
    return FileLock(folder.parent / ".locks" / folder.name / f"{etag}.lock", mode=0o664)


@contextmanager
def _taking_turns(file: RemoteFile, progress: Progress) -> Iterator[None]:
    lock, told = _lock(file.repo, file.etag), False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_LOCK_POLL_S)
        except Timeout:
            if not told:
                log.info("Waiting for another process that is downloading %s", file.name)
            told = True
            progress(file.received(), file.size)
    try:
        yield
    finally:
        lock.release()


def _keep_longest_part(file: RemoteFile) -> None:
    """Each time that huggingface_hub was killed, it left a part of its own."""
    parts = sorted(file.blob.parent.glob(f"{file.etag}.*incomplete"), key=lambda part: part.stat().st_size)
    for part in parts[:-1]:
        part.unlink()
    if parts:
        parts[-1].replace(file.partial)


def _download(file: RemoteFile, progress: Progress) -> None:
    _keep_longest_part(file)
    if had := file.received():
        log.info("Resuming %s after %s of %s bytes", file.name, f"{had:,}", f"{file.size:,}")
    disk = shutil.disk_usage(file.blob.parent)
    if disk.total and disk.free < file.size - had:  # some network file systems report no sizes
        raise StartupError(
            f"{file.name} needs {file.size - had:,} more bytes, and {file.blob.parent} has {disk.free:,} free: "
            "make room, or set HF_HUB_CACHE to another disk"
        )
    _receive_rest(file, progress)
    if _is_intact(file):
        file.partial.replace(file.blob)
        return
    file.partial.unlink()
    if not had:
        raise StartupError(f"{file.name} from {file.repo} does not match its checksum: start again, or use another hub")
    log.warning("%s does not match its checksum, so it is downloaded again from its start", file.name)
    _download(file, progress)


def _receive_rest(file: RemoteFile, progress: Progress) -> None:
    pauses, most = iter(_PAUSES_S), file.received()
    while not file.size or file.received() < file.size:
        try:
            _receive_range(file, progress)
        except (httpx2.TransportError, HfHubHTTPError) as error:
            if isinstance(error, HfHubHTTPError) and error.response.status_code not in _PASSING_STATUSES:
                raise
            if file.received() <= most:
                if (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)
                continue
        else:
            if not file.size:
                return
            if file.received() <= most:
                raise ConnectionError(f"the hub sends only {file.received():,} of {file.size:,} bytes")
        pauses, most = iter(_PAUSES_S), file.received()


def _receive_range(file: RemoteFile, progress: Progress) -> None:
    """Each request is redirected afresh, so a signed address never expires."""
    done = file.received()
    headers = file.headers | {"Accept-Encoding": "identity"}
    if file.size and (done or file.size > _RANGE_BYTES):
        headers["Range"] = f"bytes={done}-{min(done + _RANGE_BYTES, file.size) - 1}"
    with get_session().stream("GET", file.url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as reply:
        hf_raise_for_status(reply)
        with file.partial.open("ab" if reply.status_code == 206 else "wb") as partial:  # a mirror may ignore Range
            progress(partial.tell(), file.size)
            for chunk in reply.iter_bytes():
                partial.write(chunk)
                partial.flush()
                progress(partial.tell(), file.size)
                if 0 < file.size < partial.tell():
                    break


def _is_intact(file: RemoteFile) -> bool:
    """The hub's ETag is a large file's SHA-256, or a small one's Git id. A mirror's may be a SHA-1, or no digest."""
    size = file.received()
    digests = {64: [hashlib.sha256()], 40: [hashlib.sha1(b"blob %d\0" % size), hashlib.sha1()]}.get(len(file.etag), [])
    with file.partial.open("rb+") as partial:
        os.fsync(partial.fileno())
        while digests and (chunk := partial.read(1 << 20)):
            for digest in digests:
                digest.update(chunk)
    return file.size in (0, size) and (not digests or any(digest.hexdigest() == file.etag for digest in digests))
