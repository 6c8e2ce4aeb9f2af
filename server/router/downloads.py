"""Downloads into the Hugging Face cache and deletions from it, as far as --models-allow permits."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from slotwise.server.errors import RequestError, StartupError
from slotwise.server.models.child import run_in_child
from slotwise.server.models.choice import HubRequest
from slotwise.server.router.children import Child
from slotwise.server.router.entry import Entry
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.presets import canonical_name

log = logging.getLogger("slotwise")

_MOST_AT_ONCE = 4
_STOP_SECONDS = 5

Progress = dict[str, dict[str, int]]  # `done` and `total` bytes, by URL


@dataclass(slots=True)
class Download:
    name: str
    progress: Progress = field(default_factory=dict)
    error: RequestError | None = None
    ended: bool = False
    stopped: bool = False
    child: Child | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None

    async def follow(self) -> AsyncIterator[Progress]:
        """The progress whenever it changes, until the model is listed. Raises if the download fails."""
        while not self.ended:
            changed = self.changed
            if self.progress:
                yield self.progress
            await changed.wait()
        if self.error:
            raise self.error
        if self.progress:
            yield self.progress

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Downloads:
    def __init__(self, fleet: Fleet) -> None:
        self.running: dict[str, Download] = {}
        self._fleet = fleet

    def allows(self, action: str) -> bool:
        return self._fleet.settings.is_router and action in self._fleet.settings.models_allow

    def start(self, name: str, projector: bool = True) -> Download:
        """Download OWNER/REPO[:QUANT], or join that download. It goes on whether or not anyone follows it."""
        self._require("download")
        try:
            request = HubRequest.parse(name, projector=projector)
        except StartupError:
            raise RequestError(f"{name[:200]!r} is not a repository name: write OWNER/NAME[:QUANT]") from None
        if self._fleet.settings.offline:
            raise RequestError("nothing is downloaded under --offline", 403, "permission_error")
        if (name := canonical_name(name)) not in self.running:
            if len(self.running) >= _MOST_AT_ONCE:
                raise RequestError(f"{_MOST_AT_ONCE} downloads are running; try again later", 429, "rate_limit_error")
            self.running[name] = download = Download(name)
            download.task = asyncio.create_task(self._run(download, request))
        return self.running[name]

    async def stop(self, download: Download) -> None:
        """What has arrived stays, so starting again resumes it."""
        download.stopped = True
        if download.child:
            download.child.stop(_STOP_SECONDS)
        assert download.task
        await asyncio.shield(download.task)

    async def delete(self, entry: Entry) -> None:
        self._require("delete")
        if entry.spec.source != "cache" or not (found := entry.spec.found):
            raise RequestError(f"model {entry.name!r} is not removable: only slotwise's downloads are")
        others = [one.spec.found for one in self._fleet.entries.values() if one is not entry and one.spec.found]
        in_use = {path for other in others for path in (other.path, other.projector) if path}
        if found.path in in_use:
            raise RequestError(f"model {entry.name!r} is not removable: a preset uses its file")
        await asyncio.shield(self._delete(entry, in_use))  # the listing must follow, even if no one waits

    async def _delete(self, entry: Entry, in_use: set[Path]) -> None:
        await self._fleet.unload(entry, "it is being deleted")
        try:
            function = "slotwise.server.models.removal:remove_with_conversions"
            await asyncio.to_thread(run_in_child, f"deleting {entry.name}", function, entry.spec.found, in_use)
            await self._fleet.rescan()
        except StartupError as error:
            raise RequestError(str(error), 500, "server_error") from None
        self._fleet.events.send(entry.name, "model_remove")

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self.running.values())))

    def _require(self, action: str) -> None:
        if not self.allows(action):
            message = f"requests may not {action} models: start a router with --models-allow {action}"
            raise RequestError(message, 403, "permission_error")

    async def _run(self, download: Download, request: HubRequest) -> None:
        events, name = self._fleet.events, download.name

        def progressed(url: str, done: int, total: int) -> None:
            download.progress = download.progress | {url: {"done": done, "total": total}}
            events.send(name, "download_progress", {"progress": download.progress})
            download.announce()

        events.send(name, "model_status", {"status": "downloading"})
        try:
            download.child = child = await self._fleet.children.take()
            self._fleet.children.start_spare()
            if download.stopped:
                await child.discard()
            elif code := await child.run("download", (self._fleet.settings, request), {"progress": progressed}):
                raise StartupError(child.error or f"the download of {name} ended with status {code}")
            if download.stopped:
                raise StartupError
            await self._fleet.rescan()
            events.send(name, "download_finished")
        except (StartupError, RequestError) as error:
            download.error = RequestError(f"the download of {name} was stopped" if download.stopped else str(error))
            log.warning("%s", download.error)
            events.send(name, "download_failed", {"stopped": True} if download.stopped else {"error": str(error)})
        finally:
            del self.running[name]
            download.ended = True
            download.announce()
