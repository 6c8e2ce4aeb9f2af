"""Which models are loaded: who waits for room, and who leaves to make it."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import partial

from starlette.datastructures import State

from slotwise.server.api.dialects.ollama.wire import own_name
from slotwise.server.errors import RequestError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import slot_count
from slotwise.server.loading.fit.shrink import MIB
from slotwise.server.router.catalogue import ModelSpec, scan
from slotwise.server.router.children import Child, Children
from slotwise.server.router.entry import Entry, Status
from slotwise.server.router.events import Events
from slotwise.server.router.memory import MemoryLedger, Needs
from slotwise.server.router.presets import canonical_name
from slotwise.server.router.runner import Runner

_LONGEST_NAME = 4096  # characters; a longer one is not worth the time to normalise


def _unavailable(message: str) -> RequestError:
    return RequestError(message, 503, "unavailable_error")


class Fleet:
    """Models get room in the order that they were asked for. Every decision is made in `_advance`, at once."""

    def __init__(self, state: State, children: Children, specs: Iterable[ModelSpec]) -> None:
        self.settings: Settings = state.settings
        self.children = children
        self.events = Events()
        self.entries = {spec.name: Entry(spec) for spec in specs}
        self._runner = Runner(state, children, self.events, self._changed)
        self._ledger = MemoryLedger(self.settings.models_memory_margin)
        self._queue: list[Entry] = []
        self._leaving: Entry | None = None  # takes no new requests, so that a busy model cannot starve the queue
        self._was_leaving: Entry | None = None
        self._awaited: list[asyncio.Future[str]] = []  # exits, after any of which a child looks at free memory again
        self._loads: set[asyncio.Task[None]] = set()
        self._scanning = asyncio.Lock()

    def find(self, name: str) -> Entry | None:
        """By its name or an alias, also as Ollama writes it. A download needs no quant if it has only one."""
        if not self.settings.is_router:
            return next(iter(self.entries.values()))
        if len(name) > _LONGEST_NAME:
            return None
        for wanted in (name, own_name(name), canonical_name(own_name(name)), f"{name}:latest"):
            for entry in self.entries.values():
                if wanted == entry.name or wanted in entry.spec.aliases:
                    return entry
        quants = [one for one in self.entries.values() if one.name.startswith(f"{own_name(name)}:")]
        return quants[0] if len(quants) == 1 and "/" in name else None

    @contextlib.asynccontextmanager
    async def use(self, entry: Entry, autoload: bool = True, counts: bool = True) -> AsyncIterator[Child]:
        """Load the model if need be, and keep it until the block ends.

        A use that `counts` makes it the last to be evicted, and waits its turn if it is about to be.
        """
        if entry.withdrawn:
            raise _unavailable(f"model {entry.name!r} is being replaced or removed")
        if (entry.stopping_to or entry.status) is Status.UNLOADED and not entry.waiting:
            if not autoload:
                raise RequestError("model is not loaded")
            if problem := entry.spec.problem:  # before a good model is evicted for it
                raise RequestError(f"model {entry.name!r} cannot load: {problem}", 500, "server_error")
            entry.check_back_off()
        entry.tickets.add(ticket := asyncio.get_running_loop().create_future())
        try:
            if entry.ready and not counts:
                ticket.set_result(entry.ready)
            self._changed(entry)
            if not ticket.done():
                await self._wait(entry, ticket)
            yield ticket.result()
        finally:
            entry.used_at = time.monotonic() if counts else entry.used_at
            entry.idle_since = time.monotonic()
            entry.tickets.discard(ticket)
            self._changed(entry)

    def load(self, entry: Entry) -> asyncio.Task[None]:
        """Load it, even during a back-off. The task need not be awaited: the log and the status tell of a failure."""

        async def load() -> None:
            entry.retry_at = 0
            async with self.use(entry):
                pass

        def forget(task: asyncio.Task[None]) -> None:
            self._loads.discard(task)
            if not task.cancelled():
                task.exception()

        self._loads.add(task := asyncio.create_task(load()))
        task.add_done_callback(forget)
        return task

    async def unload(self, entry: Entry, reason: str = "a request asked for it") -> None:
        """Returns once its process has gone. Requests for it that are running or waiting fail."""
        entry.refuse_waiting(_unavailable(f"model {entry.name!r} was unloaded: {reason}"))
        self._runner.stop(entry, Status.UNLOADED, reason)
        self._advance()
        if entry.gone:
            await asyncio.shield(entry.gone)

    def keep(self, entry: Entry, seconds: float) -> None:
        """Unload it this long after its last request, unless it is pinned. `math.inf` is never, as at the start."""
        entry.keep_seconds = seconds
        self._set_timer(entry)

    def has_room_for(self, entry: Entry) -> bool:
        """Whether --models-max lets it start without waiting for a request to end."""
        return not self._is_full_without(entry) or any(_is_idle(one) for one in self._movable(entry))

    async def rescan(self) -> None:
        """Read the folder, the cache and the presets again. A model whose settings changed is unloaded."""
        await asyncio.shield(self._rescan())

    async def _rescan(self) -> None:
        async with self._scanning:
            specs = await asyncio.to_thread(scan, self.settings)
            settings = {spec.name: spec.settings for spec in specs}
            stale = [one for one in self.entries.values() if settings.get(one.name) != one.spec.settings]
            for entry in stale:
                entry.withdrawn = True
            await asyncio.gather(*(self.unload(entry, "its file or its preset changed") for entry in stale))
            kept = {name: entry for name, entry in self.entries.items() if not entry.withdrawn}
            self.entries = {spec.name: kept.get(spec.name) or Entry(spec) for spec in specs}
            for spec in specs:
                self.entries[spec.name].spec = spec
        self.events.send("*", "models_reload")

    async def close(self) -> None:
        for entry in self.entries.values():
            entry.withdrawn = True
        await asyncio.gather(*(self.unload(entry, "the server is stopping") for entry in self.entries.values()))
        self.events.close()

    async def _wait(self, entry: Entry, ticket: asyncio.Future[Child]) -> None:
        seconds = self.settings.models_wait
        if len(entry.waiting) > entry.spec.settings.max_queue + slot_count(entry.spec.settings):
            message = f"the queue is full, with requests waiting for model {entry.name!r}"
            raise RequestError(f"{message}; try again shortly, or raise --max-queue", 429, "rate_limit_error")
        while not (await asyncio.wait([ticket], timeout=seconds))[0]:
            if entry.status is not Status.LOADING or entry.short_of:  # loading itself takes as long as it takes
                busy = ", ".join(one.name for one in self.entries.values() if one.running and one is not entry)
                raise _unavailable(
                    f"model {entry.name!r} waited {seconds} s for room beside {busy or 'the others'}; "
                    "try again, or raise --models-max or --models-wait"
                )

    def _changed(self, entry: Entry) -> None:
        if entry.waiting and not entry.running and entry not in self._queue:
            self._queue.append(entry)
            self.children.start_spare(0)  # if there is none, while another model leaves
        if entry is not self._leaving:
            _admit(entry)
        self._set_timer(entry)
        self._advance()

    def _set_timer(self, entry: Entry) -> None:
        if entry.timer:
            entry.timer.cancel()
        seconds, status = entry.stays
        if entry.ready and not entry.tickets and seconds < math.inf:
            left = max(0, entry.idle_since + seconds - time.monotonic())
            entry.timer = asyncio.get_running_loop().call_later(left, self._expire, entry, status)

    def _expire(self, entry: Entry, status: Status) -> None:
        if entry.ready:
            self._runner.stop(entry, status, "it is idle")

    def _advance(self) -> None:
        self._was_leaving, self._leaving = self._leaving, None
        while self._queue and self._settle(entry := self._queue[0]):
            self._queue.remove(entry)
        if self._was_leaving and self._was_leaving is not self._leaving:
            _admit(self._was_leaving)

    def _settle(self, entry: Entry) -> bool:
        """Do what can be done for the head of the queue. True if the next may have its turn."""
        if entry.status is Status.LOADING:  # until it has taken its memory, the next could not know what is left
            short = entry.short_of and not any(gone.done() for gone in self._awaited)
            if short and not (entry.waiting and self._make_room(entry)):
                self._runner.stop(entry, Status.UNLOADED, "there is no room for it")
            return False
        while entry.waiting and not entry.running and self._is_full_without(entry):
            if sleepers := [one for one in self._movable(entry) if one.status is Status.SLEEPING and not one.tickets]:
                self._runner.evict(min(sleepers, key=lambda one: one.used_at), entry)
            elif self._make_room(entry):
                return False
        if not entry.waiting or entry.running:
            return True
        self._runner.start(entry, {"room": partial(self._has_memory, entry)})
        return not self.settings.models_memory_margin

    def _movable(self, entry: Entry) -> list[Entry]:
        return [one for one in self._others(entry) if not one.spec.pinned]

    def _others(self, entry: Entry) -> list[Entry]:
        return [one for one in self.entries.values() if one is not entry and one.status is not Status.UNLOADED]

    def _is_full_without(self, entry: Entry) -> bool:
        return 0 < self.settings.models_max <= len(self._others(entry))

    def _make_room(self, entry: Entry) -> bool:
        """Have one model leave, as soon as one can. If none ever will, refuse the requests and return False."""
        if any(one.stopping_to for one in self._others(entry)):
            return True
        movable = sorted((one for one in self._movable(entry) if one.running), key=lambda one: one.used_at)
        if idle := next(filter(_is_idle, movable), None):
            self._runner.evict(idle, entry)
        elif movable:
            # Each request that ends makes it more recent, so the choice must not be made again.
            ready = [one for one in movable if one.ready]
            self._leaving = self._was_leaving if self._was_leaving in ready else next(iter(ready), None)
        else:
            lack = entry.short_of or f"--models-max is {self.settings.models_max}"
            entry.refuse_waiting(_unavailable(f"there is no room for {entry.name!r} beside the pinned models: {lack}"))
        return bool(movable)

    async def _has_memory(self, entry: Entry, needs: Needs, free: Mapping[str, int]) -> bool:
        """Called by a child before it loads. After False it asks again, since something has left."""
        assert needs.least
        if not entry.needs.least:
            entry.needs = needs
            self.events.send(entry.name, "model_memory", {"memory": needs.as_json()})
        others = [one for one in self._others(entry) if one.running]
        excess = needs.least.excess(self._ledger.room(free, (one.needs for one in others)))
        if not (excess and others):  # alone, it is left to --fit
            return True
        entry.short_of = ", ".join(f"{place} is {-(-size // MIB)} MiB short" for place, size in excess.items())
        self._awaited = [one.gone for one in others if one.gone]
        self._advance()
        await asyncio.wait(self._awaited, return_when=asyncio.FIRST_COMPLETED)
        entry.short_of = ""
        return False


def _is_idle(entry: Entry) -> bool:
    return entry.status is not Status.LOADING and not entry.busy


def _admit(entry: Entry) -> None:
    if child := entry.ready:
        for ticket in entry.waiting:
            ticket.set_result(child)
