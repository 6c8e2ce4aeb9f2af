"""Serve over HTTP: listen at once, load the model meanwhile, and run until told to stop."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future

import uvicorn

from slotwise.server.app import attach, create_app
from slotwise.server.flags.table import Settings
from slotwise.server.modes.listen import address_of, open_sockets
from slotwise.server.runtime import Runtime

log = logging.getLogger("slotwise")

_GRACE_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep an idle connection, so that they close it first


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again afterwards, and a clean stop should exit with 0."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


def main(settings: Settings) -> int:
    sockets = open_sockets(settings.host, settings.port)
    config = uvicorn.Config(
        create_app(settings),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_serve(_Server(config), settings, sockets))
    return 0


async def _serve(server: _Server, settings: Settings, sockets: list[socket.socket]) -> None:
    addresses = ", ".join(map(address_of, sockets))
    http = asyncio.create_task(server.serve(sockets))
    engine = asyncio.create_task(_run_engine(server, settings, addresses))
    await asyncio.wait([http, engine], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    await http
    engine.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await engine  # raises whatever stopped it


async def _run_engine(server: _Server, settings: Settings, addresses: str) -> None:
    runtime = await _load(settings)
    gc.freeze()  # what exists now lives for good, and scanning it would pause the streams
    attach(server.config.app, runtime)
    limits = runtime.limits
    log.info("%s: %d slots, a window of %d, a pool of %d", runtime.name, limits.slots, limits.window, limits.cells)
    log.info("listening on %s", addresses)
    try:
        await runtime.scheduler.run()
    finally:
        runtime.close()


async def _load(settings: Settings) -> Runtime:
    """Load on a daemon thread, so that Ctrl-C need not wait for a download."""
    loaded: Future[Runtime] = Future()
    loaded.set_running_or_notify_cancel()

    def load() -> None:
        try:
            loaded.set_result(Runtime(settings))
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=load, name="load", daemon=True).start()
    return await asyncio.wrap_future(loaded)
