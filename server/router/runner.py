"""The life of a model's process: loading, serving, and stopping or crashing."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from starlette.datastructures import State

from slotwise.server.api.http.errors import describe
from slotwise.server.api.http.routing import Json
from slotwise.server.errors import RequestError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.fit.estimate import Estimate, size_as_json
from slotwise.server.router.catalogue import ModelSpec
from slotwise.server.router.children import Child, Children, Services
from slotwise.server.router.entry import Entry, Status
from slotwise.server.router.events import Events
from slotwise.server.router.memory import Needs

log = logging.getLogger("slotwise")


class Runner:
    """Carries out what the Fleet decides, and calls `changed` after each change of a status."""

    def __init__(self, state: State, children: Children, events: Events, changed: Callable[[Entry], None]) -> None:
        self._state = state
        self._children = children
        self._events = events
        self._changed = changed
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, entry: Entry, services: Services) -> None:
        log.info("loading %s", entry.name)
        event = "status_change" if entry.status is Status.SLEEPING else "model_status"
        entry.status, entry.exit_code, entry.loaded_at = Status.LOADING, None, math.inf
        entry.gone = asyncio.get_running_loop().create_future()
        self._events.send(entry.name, event, {"status": entry.status})
        self._tasks.add(task := asyncio.create_task(self._run(entry, services)))
        task.add_done_callback(self._tasks.discard)

    def stop(self, entry: Entry, to: Status, reason: str) -> None:
        """Requests that its child is answering fail. `changed` is called only once a child has gone."""
        if not entry.running:
            if entry.status is Status.SLEEPING and to is Status.UNLOADED:
                entry.status = to
                self._events.send(entry.name, "status_change", {"status": to, "exit_code": 0})
            return
        if not entry.stopping_to:
            log.info("%s %s: %s", "unloading" if to is Status.UNLOADED else "putting to sleep", entry.name, reason)
            if entry.child:
                has_nothing_to_save = self._state.stopping and not entry.spec.settings.cache_dir
                entry.child.stop(0 if has_nothing_to_save else entry.spec.stop_timeout)
        entry.stopping_to = to

    def evict(self, entry: Entry, newcomer: Entry) -> None:
        entry.counts["eviction"] += 1
        self.stop(entry, Status.UNLOADED, f"{newcomer.name} needs the room")

    async def _run(self, entry: Entry, services: Services) -> None:
        code, failure = 0, ""
        try:
            entry.child = child = await self._children.take()
            if entry.stopping_to:
                await child.discard()
            else:
                job = (entry.spec, self._settings_of(entry, child), self._state.keys.digests, entry.needs)
                code = await child.run("serve", job, {**services, **self._services(entry)})
            if not entry.stopping_to:
                entry.record_failure(code, child.error or _cause(code))
                failure = entry.failure
                log.error("%s", failure)
                entry.refuse_waiting(RequestError(failure, 500, "server_error"))
        except Exception as error:
            entry.refuse_waiting(describe(error))
        status = entry.stopping_to or Status.UNLOADED
        entry.child, entry.stopping_to, entry.short_of = None, None, ""
        entry.needs = Needs() if failure else replace(entry.needs, taken=None)
        entry.totals.close_process()
        self._children.start_spare()
        assert entry.gone
        entry.gone.set_result(failure)
        self._set_status(entry, status, {"exit_code": code if failure else 0} if status is Status.UNLOADED else {})

    def _settings_of(self, entry: Entry, child: Child) -> Settings:
        router, settings = self._state.settings, entry.spec.settings
        if entry.spec.preview.purpose == "chat" and not settings.cache_dir:
            settings = replace(settings, cache_dir=str(self._children.folder / "prefixes"), temporary_cache=True)
        if entry.adapter_scales:
            paths = (path for path, _ in settings.adapters)
            settings = replace(settings, adapters=tuple(zip(paths, entry.adapter_scales, strict=True)))
        return replace(
            settings,
            behind_router=True,
            lessons=lessons_path(router, self._children),
            host=(str(child.address),),
            api_keys=(self._children.key,) if self._state.keys.digests else (),
            api_key_file="",
            api_prefix="",
            ssl_key_file="",
            ssl_cert_file="",
            sleep_idle_seconds=-1,
            shutdown_timeout=0,
            models_memory_margin=router.models_memory_margin if router.is_router else 0,
        )

    def _services(self, entry: Entry) -> Services:
        def use_store(method: str, *arguments: object) -> object:
            return attrgetter(method)(self._state.responses)(*arguments)

        def downloaded(spec: ModelSpec) -> None:
            entry.spec = spec

        def leaving(metrics: bytes, adapter_scales: tuple[float, ...]) -> None:
            entry.totals.update(metrics)
            entry.adapter_scales = adapter_scales

        def progress(state: Json) -> None:
            entry.progress = state
            self._events.send(entry.name, "status_change", {"status": entry.status, "progress": state})

        return {
            "downloaded": downloaded,
            "progress": progress,
            "loaded": partial(self._loaded, entry),
            "responses": use_store,
            "leaving": leaving,
        }

    def _loaded(self, entry: Entry, pages: dict[str, bytes], taken: Estimate) -> None:
        entry.pages, entry.needs, entry.loaded_at = pages, replace(entry.needs, taken=taken), time.monotonic()
        entry.counts["load"] += 1
        self._children.start_spare()
        self._set_status(entry, Status.LOADED, {"info": entry.info, "memory": size_as_json(taken)})

    def _set_status(self, entry: Entry, status: Status, details: Json | None = None) -> None:
        entry.status, entry.progress = status, None
        if status is Status.UNLOADED:
            entry.keep_seconds = math.inf
        self._events.send(entry.name, "status_change", {"status": status, **(details or {})})
        self._changed(entry)


def lessons_path(router: Settings, children: Children) -> str:
    """The models share their lessons, which so outlive a swap."""
    return router.lessons or str(children.folder / "lessons.sqlite")


def _cause(code: int) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed, as happens when memory runs out"
    return f"its process ended with {f'signal {-code}' if code < 0 else f'status {code}'}; see the server's log"
