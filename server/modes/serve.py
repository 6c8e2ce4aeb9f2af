"""Serve over HTTP: one model in this process, or a router whose models have a process each."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from functools import partial

from fastapi import FastAPI

from slotwise.server.api.app import attach, create_app, load_runtime
from slotwise.server.flags.table import Settings
from slotwise.server.loading.fit.shrink import MIB
from slotwise.server.modes.http_server import run_app
from slotwise.server.runtime import Runtime
from slotwise.slots.llama.binding.devices import offload_devices
from slotwise.slots.llama.binding.kernels import ENGINE

log = logging.getLogger("slotwise")


def main(settings: Settings) -> int:
    # Only the end of its process frees all of a model's memory, so one that sleeps is put behind a router too.
    if settings.is_router or settings.sleep_idle_seconds > 0:
        from slotwise.server.router.app import create_router_app, routing
        from slotwise.server.router.catalogue import scan

        app = create_router_app(settings)
        return run_app(app, partial(scan, settings), partial(routing, app))
    app = create_app(settings)
    return run_app(app, partial(load_runtime, settings), partial(serving_model, app))


@contextlib.asynccontextmanager
async def serving_model(app: FastAPI, runtime: Runtime) -> AsyncIterator[asyncio.Future[None]]:
    async with runtime.running() as engine:
        attach(app, runtime)
        _announce(runtime)
        yield engine


def _announce(runtime: Runtime) -> None:
    limits = runtime.limits
    log.info("%s: %d slots, a window of %d, a pool of %d", runtime.name, limits.slots, limits.window, limits.cells)
    _announce_devices(runtime)
    if runtime.purpose.generates:
        log.info("drafts: %s", ", ".join(runtime.scheduler.draft_types) or "none")
    if runtime.model.kernels.name == ENGINE:
        log.info("CPU kernels: engine, which are llama.cpp's own")
    else:
        packed = min(1, runtime.backend.packed_bytes / runtime.model.size)
        log.info("CPU kernels: %s, with %.0f%% of the weights packed", runtime.model.kernels.name, 100 * packed)


def _announce_devices(runtime: Runtime) -> None:
    uses, asked, layers = runtime.backend.memory_use(), runtime.settings.gpu_layers, runtime.model.layers + 1
    gpus = [f"{one.name} ({one.description})" for one in offload_devices() if one.name in uses]
    if gpus:
        log.info("%d of %d layers are on %s", layers if asked < 0 else min(asked, layers), layers, ", ".join(gpus))
    elif uses:
        log.info("all %d layers are on the CPU", layers)
    for place, use in uses.items():
        sizes = (use.weights / MIB, use.cache / MIB, use.compute / MIB)
        log.info("%s: %.0f MiB of weights, %.0f MiB of cache, %.0f MiB for computing", place, *sizes)
