"""The router's child processes, and the socket over which each makes calls to the router."""

import asyncio
import contextlib
import inspect
import itertools
import os
import pickle
import secrets
import shutil
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from slotwise.server.errors import RequestError

_MAIN = "slotwise.server.modes.child"
_LENGTH_BYTES = 8
_SPARE_DELAY = 1  # seconds; starting Python would slow the request that the last child was started for

Services = Mapping[str, Callable[..., Any]]


class Child:
    """A process that has imported the server, and waits to be given one job."""

    def __init__(self, process: asyncio.subprocess.Process, channel: socket.socket, address: Path) -> None:
        self.process = process
        self.address = address  # where it listens, if its job is to serve
        self.error = ""  # what it gave as its reason for failing
        self._channel = channel

    async def run(self, job: str, arguments: tuple[object, ...], services: Services) -> int:
        """Answer its calls until it exits, and return its exit status."""
        reader, writer = await asyncio.open_unix_connection(sock=self._channel)
        writer.write(pickle.dumps((job, arguments)))
        answering = asyncio.create_task(self._answer(reader, writer, {**services, "fail": self._fail}))
        try:
            return await self.process.wait()
        finally:
            answering.cancel()
            writer.close()
            self.kill()
            self.address.unlink(missing_ok=True)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, services: Services) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
                name, arguments = pickle.loads(await reader.readexactly(length))
                try:
                    result = services[name](*arguments)
                    result = await result if inspect.isawaitable(result) else result
                except Exception as error:  # raised in the child, which is waiting
                    result = error
                if not writer.is_closing():
                    writer.write(pickle.dumps(result))

    def _fail(self, error: str) -> None:
        self.error = error

    def stop(self, seconds: float) -> None:
        """Ask it to exit, and kill it if it has not done so in time."""
        with contextlib.suppress(ProcessLookupError):
            self.process.terminate()
        asyncio.get_running_loop().call_later(seconds, self.kill)

    def kill(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()

    async def discard(self) -> None:
        """For one that was never given a job."""
        self.kill()
        self._channel.close()
        await self.process.wait()


class Children:
    """Starts children. One is started ahead, since importing the server takes longer than loading a small model."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = secrets.token_hex(32)  # for the router's own requests, where children ask for a key
        self._numbers = itertools.count()
        self._spare: asyncio.Task[Child] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def take(self) -> Child:
        if self._timer:
            self._timer.cancel()
        spare, self._spare = self._spare, None
        if spare:
            with contextlib.suppress(RequestError):
                if (child := await spare).process.returncode is None:
                    return child
                await child.discard()
        return await self._start()

    def start_spare(self, delay: float = _SPARE_DELAY) -> None:
        def start() -> None:
            self._spare = self._spare or asyncio.create_task(self._start())

        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, start)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._spare:
            with contextlib.suppress(RequestError):
                await (await self._spare).discard()

    async def _start(self) -> Child:
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)  # the system may have cleaned up its temporary files
            if self.folder.lstat().st_uid != os.getuid():
                raise PermissionError(0, f"{self.folder} now belongs to another user")
            ours, theirs = socket.socketpair()
            with theirs:
                # -P keeps the working directory off the import path. With a session of its own, it gets no Ctrl-C.
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", _MAIN, str(theirs.fileno()), str(self.folder)),
                    stdin=asyncio.subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise RequestError(f"cannot start a process: {error.strerror}", 503, "unavailable_error") from None
        return Child(process, ours, self.folder / f"{next(self._numbers)}.sock")


class Parent:
    """The router, as a child sees it. The child ends when the router does, however that ended."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self._folder = folder
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._replies = self._socket.makefile("rb")
        self._calling = threading.Lock()
        threading.Thread(target=self._watch, name="router", daemon=True).start()

    def receive(self) -> Any:
        try:
            return pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._end()

    def call(self, name: str, *arguments: object) -> Any:
        """Run one of the services that the router gave with the job. This blocks."""
        data = pickle.dumps((name, arguments))
        with self._calling:
            with contextlib.suppress(OSError):
                self._socket.sendall(len(data).to_bytes(_LENGTH_BYTES) + data)
            result = self.receive()
        if isinstance(result, Exception):
            raise result
        return result

    def _watch(self) -> None:
        os.read(0, 1)  # returns when the router's end closes
        self._end()

    def _end(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(1)
