"""The folder of the disk tier. Everything here blocks, and a failure costs only a recompute."""

import contextlib
import logging
import os
import secrets
from dataclasses import replace
from pathlib import Path

from slotwise.slots.cache.snapshot import (
    DamagedFile,
    NewerFile,
    Snapshot,
    read_snapshot,
    remove_abandoned,
    write_snapshot,
)
from slotwise.slots.step import State

log = logging.getLogger("slotwise")

_SUFFIX = ".kv"


class Disk:
    """Several models and servers may share the folder. The cap covers all of their files."""

    def __init__(self, folder: Path, capacity: int, engine: str, weights: str = "") -> None:
        """`engine` names everything that the cells depend on: the model, the cache's types and so on."""
        self.folder = folder
        self.capacity = capacity
        self.used = 0
        self._engine = engine
        self._weights = weights
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(0, "it is not a folder")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(0, "Permission denied")

    def scan(self) -> list[Snapshot]:
        """This engine's entries, least recently used first."""
        paths = [path for path in self._make_room(0) if path.name.startswith(self._engine)]
        snapshots = (self._read(path, with_state=False) for path in paths)
        return [snapshot for snapshot in snapshots if snapshot and snapshot.made_with(self._weights)]

    def write(self, snapshot: Snapshot, state: State) -> None:
        size = len(state) + 8 * len(snapshot.cache) + 1024  # with the header, at its largest
        if size > self.capacity:
            return
        path = self.folder / f"{self._engine}-{secrets.token_hex(8)}{_SUFFIX}"
        try:
            self._make_room(size)
            self.used += write_snapshot(
                path, replace(snapshot, labels=snapshot.labels | {"weights": self._weights}), state
            )
            snapshot.path = path
        except OSError as error:
            log.warning("could not write to the disk cache: %s", error.strerror)

    def load(self, snapshot: Snapshot) -> State | None:
        stored = snapshot.path and self._read(snapshot.path, with_state=True)
        self.touch(snapshot)
        return stored.state if stored else None

    def touch(self, snapshot: Snapshot) -> None:
        if snapshot.path:
            with contextlib.suppress(OSError):
                os.utime(snapshot.path)

    def remove(self, snapshot: Snapshot) -> None:
        if snapshot.path:
            with contextlib.suppress(OSError):
                size = snapshot.path.stat().st_size
                snapshot.path.unlink()
                self.used -= size

    def _read(self, path: Path, with_state: bool) -> Snapshot | None:
        try:
            return read_snapshot(path, with_state)
        except (OSError, NewerFile):
            return None
        except DamagedFile as error:
            log.warning("dropping %s from the disk cache: %s", path.name, error)
            with contextlib.suppress(OSError):
                path.unlink()
            return None

    def _make_room(self, size: int) -> list[Path]:
        """Delete the least recently used entries until `size` more fits, and return the rest."""
        remove_abandoned(self.folder)
        entries = []
        for path in self.folder.glob(f"{'[0-9a-f]' * len(self._engine)}-{'[0-9a-f]' * 16}{_SUFFIX}"):
            with contextlib.suppress(OSError):
                entries.append((path.stat().st_mtime, path.stat().st_size, path))
        entries.sort(reverse=True)
        self.used = sum(entry[1] for entry in entries)
        while entries and self.used + size > self.capacity:
            _, freed, path = entries.pop()
            path.unlink(missing_ok=True)
            self.used -= freed
        return [path for *_, path in reversed(entries)]
