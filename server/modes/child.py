"""A router's child process. It imports all that it will need, and then waits for its job: a model, or a download."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gguf  # noqa: F401 (loading a model would import it, while a request waits)

from slotwise.server.api.app import create_app, load_runtime
from slotwise.server.api.dialects import ops
from slotwise.server.api.dialects.native.props import props
from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import model_source
from slotwise.server.loading.fit.shrink import free_by_place
from slotwise.server.models.choice import HubRequest
from slotwise.server.models.locate import locate
from slotwise.server.modes.http_server import run_app
from slotwise.server.modes.process import apply_to_process
from slotwise.server.modes.serve import serving_model
from slotwise.server.router.catalogue import ModelSpec, with_download
from slotwise.server.router.children import Parent
from slotwise.server.router.memory import Needs, measure, taken_by
from slotwise.server.runtime import Runtime


class _RoutersStore:
    """Stands for the ResponseStore, which is in the router so that it outlives this process, or for a part of it."""

    def __init__(self, parent: Parent, *path: str) -> None:
        self._parent, self._path = parent, path

    def __getattr__(self, name: str) -> "_RoutersStore":
        return _RoutersStore(self._parent, *self._path, name)

    def __call__(self, *arguments: object) -> Any:
        return self._parent.call("responses", ".".join(self._path), *arguments)


def _serve(parent: Parent, spec: ModelSpec, settings: Settings, key_digests: list[str], needs: Needs) -> int:
    _set_up_logs(settings, spec.name)
    app = create_app(settings)
    app.state.keys.digests += key_digests
    app.state.responses = _RoutersStore(parent)

    def load() -> Runtime:
        nonlocal settings, needs
        if not spec.found:
            locate(model_source(settings))
            parent.call("downloaded", known := with_download(spec))
            settings = replace(settings, embeddings=known.settings.embeddings, reranking=known.settings.reranking)
        report = partial(parent.call, "progress")
        if not (margin := settings.models_memory_margin):
            return load_runtime(settings, report)
        needs = needs if needs.least else measure(settings)
        while not parent.call("room", needs, free_by_place()):
            pass
        margins = tuple(max(one, margin) for one in settings.fit_margins)
        return load_runtime(replace(settings, fit_margins=margins), report)

    @contextlib.asynccontextmanager
    async def running(runtime: Runtime) -> AsyncIterator[asyncio.Future[None]]:
        async with serving_model(app, runtime) as engine:
            pages = {"/props": await props(runtime), "/v1/models": await ops.models(runtime)}
            parent.call("loaded", {path: bytes(page.body) for path, page in pages.items()}, taken_by(runtime, needs))
            yield engine
            parent.call("leaving", app.state.metrics.render() if settings.metrics else b"", runtime.scheduler.adapters)
        if not app.state.open_requests:  # the cache is saved, and the next model is waiting for the room
            os._exit(0)

    return run_app(app, load, running)


def _download(parent: Parent, settings: Settings, request: HubRequest) -> int:
    from slotwise.server.models.download import download

    _set_up_logs(settings, request.repo)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a stopped download is no failure
    with contextlib.suppress(KeyboardInterrupt):
        download(request, settings.hf_token, partial(parent.call, "progress"))
    return 0


def _set_up_logs(settings: Settings, model: str) -> None:
    def name_model(record: logging.LogRecord) -> bool:
        record.fields = {"model": model} | getattr(record, "fields", {})
        return True

    apply_to_process(replace(settings, warnings=()), serves=True)
    for handler in logging.getLogger("slotwise").handlers:
        handler.addFilter(name_model)


def main() -> int:
    parent = Parent(int(sys.argv[1]), Path(sys.argv[2]))
    job, arguments = parent.receive()
    jobs: dict[str, Callable[..., int]] = {"serve": _serve, "download": _download}
    try:
        return jobs[job](parent, *arguments)
    except StartupError as error:
        parent.call("fail", str(error))
        return 1


if __name__ == "__main__":
    os._exit(main())  # a thread that is still loading must not hold up the exit
