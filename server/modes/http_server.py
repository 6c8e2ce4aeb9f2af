"""Runs an app under uvicorn: listen at once, load meanwhile, and on a signal finish what is running."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import uvicorn
from fastapi import FastAPI

from slotwise.server.api.http.access import is_loopback
from slotwise.server.api.http.connection import bounded_connection
from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.logs import include_uvicorn
from slotwise.server.modes.listen import address_of, drop_unresponsive_after, open_sockets

log = logging.getLogger("slotwise")
T = TypeVar("T")

# Serves what was loaded. It gives a future that ends if it cannot go on, and raises the cause on leaving.
Running = Callable[[T], contextlib.AbstractAsyncContextManager[asyncio.Future[None]]]

_LAST_WRITES_SECONDS = 2
_WINDING_UP_SECONDS = 5  # after --shutdown-timeout; the process then exits, whatever is running
_SAVING_SECONDS = 60  # more, to write --cache-dir
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep an idle connection, so that they close it first


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would stop listening at once, but a load balancer needs to see /health fail."""
        yield


def run_app(app: FastAPI, load: Callable[[], T], running: Running[T]) -> int:
    """Returns the exit status. `load` may block."""
    include_uvicorn()
    settings: Settings = app.state.settings
    config = _configuration(app, settings)
    sockets = open_sockets(settings.host, settings.port)
    for listener in sockets:
        drop_unresponsive_after(listener, settings.timeout)
    try:
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(_serve(_Server(config), app, sockets, load, running))
    except StartupError:
        raise
    except Exception:
        log.critical("the engine has failed, so the server exits", exc_info=True)
        return 1
    return 0


def _configuration(app: FastAPI, settings: Settings) -> uvicorn.Config:
    if bool(settings.ssl_key_file) != bool(settings.ssl_cert_file):
        raise StartupError("HTTPS needs both --ssl-key-file and --ssl-cert-file")
    config = uvicorn.Config(
        app,
        http=bounded_connection(settings.timeout),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LAST_WRITES_SECONDS,
        ssl_keyfile=settings.ssl_key_file or None,
        ssl_certfile=settings.ssl_cert_file or None,
    )
    try:
        config.load()
    except OSError as error:
        reason = "they are not a PEM key and its certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise StartupError(f"cannot use {settings.ssl_key_file} and {settings.ssl_cert_file}: {reason}") from None
    return config


async def _serve(
    server: _Server, app: FastAPI, sockets: list[socket.socket], load: Callable[[], T], running: Running[T]
) -> None:
    settings: Settings = app.state.settings
    signalled = _first_signal(settings)
    http = asyncio.create_task(server.serve(sockets))
    try:
        loading = _on_daemon_thread(load)
        either: list[asyncio.Future[Any]] = [loading, signalled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if signalled.done():
            return
        async with running(loading.result()) as engine:
            gc.freeze()  # what exists now lives for good, and scanning it would pause the streams
            if not settings.behind_router:
                _announce(settings, sockets, bool(app.state.keys.digests))
            await asyncio.wait([engine, http, signalled], return_when=asyncio.FIRST_COMPLETED)
            app.state.stopping = True
            if signalled.done():
                await _let_requests_finish(app, settings.shutdown_timeout)
    finally:
        server.should_exit = True
        await http


def _announce(settings: Settings, sockets: list[socket.socket], has_keys: bool) -> None:
    scheme = "https" if settings.ssl_key_file else "http"
    log.info("listening on %s", ", ".join(address_of(listener, scheme) + settings.api_prefix for listener in sockets))
    local = all(listener.family == socket.AF_UNIX or is_loopback(listener.getsockname()[0]) for listener in sockets)
    if not (local or has_keys):
        log.warning("anyone who can reach this machine can use the server: set --api-key")


def _first_signal(settings: Settings) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[None] = loop.create_future()

    def on_signal(number: int) -> None:
        if signalled.done():
            os._exit(128 + number)
        signalled.set_result(None)
        saves = bool(settings.cache_dir) or settings.is_router  # a preset may name a --cache-dir
        _exit_after(settings.shutdown_timeout + _WINDING_UP_SECONDS + _SAVING_SECONDS * saves)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    return signalled


def _exit_after(seconds: int) -> None:
    """A long step of the engine, or a library call on another thread, cannot be interrupted."""

    def give_up() -> None:
        log.warning("stopping: some work had not ended after %d seconds, and is abandoned", seconds)
        os._exit(0)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


async def _let_requests_finish(app: FastAPI, seconds: int) -> None:
    def busy() -> bool:
        return bool(app.state.open_requests or app.state.generations.any_running)

    if busy():
        log.info("stopping: running requests have %d seconds, and a second signal exits at once", seconds)
    deadline = time.monotonic() + seconds
    while busy() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


def _on_daemon_thread(load: Callable[[], T]) -> asyncio.Future[T]:
    """So that a signal need not wait for a download."""
    loaded: Future[T] = Future()

    def run() -> None:
        try:
            loaded.set_result(load())
        except Exception as error:
            loaded.set_exception(error)

    loaded.set_running_or_notify_cancel()
    threading.Thread(target=run, name="load", daemon=True).start()
    return asyncio.wrap_future(loaded)
