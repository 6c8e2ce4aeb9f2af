"""Saves what a slot last worked on to a file, and restores such a file into the cache."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.errors import RequestError, StartupError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import upstream_slot_file
from slotwise.server.tasks.overflow import overflow
from slotwise.server.tasks.prompts import checked_token
from slotwise.slots.cache.snapshot import DamagedFile, Snapshot, read_snapshot, write_snapshot
from slotwise.slots.request import Request, Scope, Score
from slotwise.slots.tokens import TokenCache

_LONGEST_NAME = 255


@dataclass(frozen=True, slots=True)
class _Content:
    tokens: TokenCache
    owner: str
    salt: str
    adapters: tuple[float, ...]

    @property
    def scope(self) -> Scope:
        return (self.owner, self.salt), self.adapters


class SlotFiles:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._scheduler = runtime.scheduler
        self._folder = Path(runtime.settings.slot_save_path) if runtime.settings.slot_save_path else None
        if self._folder and not self._folder.is_dir():
            raise StartupError(f"--slot-save-path {self._folder}: there is no such folder")
        # What a restore or an erase left in each slot, with the id of its job then. The next job replaces it.
        self._replaced: dict[int, tuple[int | None, _Content | None]] = {}

    async def save(self, slot: int, name: str, owner: str) -> tuple[int, int]:
        """Returns the numbers of tokens and bytes written."""
        path = self._path(name)
        content = await self._content(slot, owner)
        if content is None:
            raise RequestError(f"slot {slot} is empty: there is nothing to save")
        tokens = content.tokens
        if (state := await self._scheduler.export_prefix(tokens, content.scope)) is None:
            await self._compute(content)  # it has been evicted since
            state = await self._scheduler.export_prefix(tokens, content.scope) or b""
        labels = {"model": self._runtime.fingerprint, "cells": self._runtime.cell_fingerprint}
        labels["weights"] = self._runtime.weights_digest
        snapshot = Snapshot(tokens, labels | {"owner": owner, "salt": content.salt, "adapters": content.adapters})
        try:
            return len(tokens), await asyncio.to_thread(write_snapshot, path, snapshot, state)
        except OSError as error:
            raise RequestError(f"cannot write {name}: {error.strerror}") from None

    async def restore(self, slot: int, name: str, owner: str) -> tuple[int, int]:
        """Returns the numbers of tokens and bytes read."""
        path = self._path(name)
        self._check_slot(slot)
        try:
            snapshot, size = await asyncio.to_thread(self._read, path)
        except OSError as error:
            raise RequestError(f"cannot read {name}: {error.strerror}") from None
        except DamagedFile as error:
            raise RequestError(f"cannot restore {name}: {error}") from None
        labels, tokens, runtime = snapshot.labels, snapshot.cache, self._runtime
        if labels.get("model") != runtime.fingerprint:
            raise RequestError(f"cannot restore {name}: it was saved from another model")
        if labels.get("owner") and owner and labels["owner"] != owner:
            raise RequestError(f"{name} was saved with another API key", 403, "permission_error")
        if len(tokens) > runtime.limits.window:
            raise overflow(runtime, len(tokens))
        checked_token(runtime, max(tokens.tokens), name)
        # Cells from another engine, other cache settings or edited weights are computed again from the tokens.
        same = labels.get("cells") == runtime.cell_fingerprint and snapshot.made_with(runtime.weights_digest)
        state = snapshot.state if same else None
        adapters = tuple(labels["adapters"]) if state else self._scheduler.adapters
        content = _Content(tokens, owner, labels.get("salt", ""), adapters)
        if not (state and await self._scheduler.import_prefix(tokens, content.scope, state)):
            content = await self._compute(content)
        self._replaced[slot] = (self._job_in(slot), content)
        return len(content.tokens), size

    async def erase(self, slot: int, owner: str) -> int:
        content = await self._content(slot, owner)
        self._replaced[slot] = (self._job_in(slot), None)
        if content is None:
            return 0
        self._scheduler.erase_prefix(content.tokens, content.scope)
        return len(content.tokens)

    def _path(self, name: str) -> Path:
        if self._folder is None:
            raise RequestError("slot files are off: start the server with --slot-save-path", 501, "not_supported_error")
        plain = name.isprintable() and not set(name) & set("/\\:") and not name.startswith(".")
        if not (plain and 0 < len(name.encode()) <= _LONGEST_NAME) or (self._folder / name).is_symlink():
            raise RequestError("filename must be the plain name of a file in the folder for slots")
        return self._folder / name

    def _check_slot(self, slot: int) -> None:
        if not 0 <= slot < self._runtime.limits.slots:
            raise RequestError(f"there is no slot {slot}; they go from 0 to {self._runtime.limits.slots - 1}")

    def _job_in(self, slot: int) -> int | None:
        info = self._scheduler.slot_info(slot)
        return info.job_id if info else None

    async def _content(self, slot: int, owner: str) -> _Content | None:
        """What the slot holds once its present request is over."""
        self._check_slot(slot)
        info = now = self._scheduler.slot_info(slot)
        while info and now and now.busy and now.job_id == info.job_id:
            await asyncio.sleep(0.02)
            now = self._scheduler.slot_info(slot)
        if slot in self._replaced and self._replaced[slot][0] == (info and info.job_id):
            content = self._replaced[slot][1]
        elif info and isinstance(info.scope[0], tuple):
            computed = len(info.tokens) - (info.usage.generated_tokens > 0)  # the last token was only sampled
            job_owner, salt = info.scope[0]
            content = _Content(info.tokens.slice(0, computed), job_owner, salt, info.scope[1])
        else:
            content = None
        if content and content.owner != owner:
            raise RequestError(f"slot {slot} was last used with another API key", 403, "permission_error")
        return content

    def _read(self, path: Path) -> tuple[Snapshot, int]:
        if not path.is_file():
            raise FileNotFoundError(0, "there is no such file")
        with path.open("rb") as file:
            from_upstream = file.read(4) == upstream_slot_file.MAGIC
        if from_upstream:
            tokens = TokenCache(upstream_slot_file.read_tokens(path))
            return Snapshot(tokens, {"model": self._runtime.fingerprint}), path.stat().st_size
        return read_snapshot(path, with_state=True), path.stat().st_size

    async def _compute(self, content: _Content) -> _Content:
        """Put as much of it in the cache as can be computed: a file holds no image's pixels."""
        lost = [start for start, media in content.tokens.media.items() if media.content is None]
        tokens = content.tokens.slice(0, min(lost, default=len(content.tokens)))
        if tokens:
            request = Request(tokens, Score(), scope=content.scope[0], adapters=content.adapters)
            await self._scheduler.finish(request)
        return _Content(tokens, content.owner, content.salt, content.adapters)
