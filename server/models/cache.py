"""The user's cache, and writing to it so that a reader sees a whole file or none."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slotwise.server.errors import StartupError

log = logging.getLogger("slotwise")


def cache_dir() -> Path:
    if chosen := os.environ.get("SLOTWISE_CACHE"):
        return expanded(chosen)
    return user_cache_home() / "slotwise"


def user_cache_home() -> Path:
    return expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache")


def expanded(path: str) -> Path:
    """Unlike Path.expanduser, it does not raise for a user with no home, as in some containers."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only process that writes in `folder`. The system frees the lock of one that dies."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            log.info("Waiting for another process that is writing to %s", folder)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise StartupError(
            f"cannot write to {folder}: {error.strerror or error}; "
            "free some space or set SLOTWISE_CACHE to another folder"
        ) from error


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `target` on success. Hold the folder's lock."""
    # One fixed name, so the next writer reclaims what a killed one left.
    partial = target.with_name(".partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(target: Path, text: str, scratch: Path) -> None:
    """For a few bytes, with no lock. `scratch` is a folder on the same disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = scratch / f".{secrets.token_hex(8)}"
    try:
        partial.write_text(text)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
