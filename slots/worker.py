"""Child processes for library calls that cannot be interrupted, and whose cost a client controls.

A call is a module-level function and its arguments, all of which must pickle. A child imports only that module.
"""

import contextlib
import importlib
import os
import queue
import resource
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from slotwise.slots.abandonment import stop_if_abandoned

T = TypeVar("T")

MEMORY_BYTES = 512 << 20
_MOST_IDLE = 2
_START_SECONDS = 0.15  # about what a new child costs, and so how long a busy one is worth waiting for
_POLL_SECONDS = 0.05
_PROMPT_SECONDS = 0.5  # a call that takes longer gives way to the engine's threads


class TooCostly(Exception):
    """A call ran out of time or memory, and its process is gone."""


class Child:
    """One process, which keeps its modules' state between calls. It ends when this object does, or the server."""

    def __init__(self, memory: int = MEMORY_BYTES, modules: Sequence[str] = ()) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # -P keeps the working directory off the import path, and a group of its own keeps Ctrl-C away.
            command = [sys.executable, "-P", "-m", __name__, str(memory), *modules]
            quiet = subprocess.DEVNULL
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, process_group=0
            )
        self._connection = Connection(ours.detach())
        self.close = weakref.finalize(self, _end, self._process, self._connection)
        # Its priority is low for good: it came from a thread that had given way, or a call of its own was slow.
        self.strained = os.getpriority(os.PRIO_PROCESS, self._process.pid) > _usual_niceness()
        self._called = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float) -> T:
        """Blocks, and raises what the function raises. `seconds` is processor time, which load does not change."""
        started = time.monotonic()
        try:
            self._connection.send((function, arguments, seconds))
            while not self._connection.poll(_POLL_SECONDS):
                stop_if_abandoned()
                if time.monotonic() - started > _PROMPT_SECONDS * (1 if self._called else 2):
                    self.strained = True
                    with contextlib.suppress(OSError):
                        os.setpriority(os.PRIO_PROCESS, self._process.pid, _usual_niceness() + 10)
            result, error = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            lacked = f"{seconds:g} seconds" if self._process.returncode == -signal.SIGPROF else "its share of memory"
            raise TooCostly(f"it takes more than {lacked}") from None
        except BaseException:
            self.close()
            raise
        self._called = True
        if error:
            raise error
        value: T = result
        return value


def _usual_niceness() -> int:
    return os.getpriority(os.PRIO_PROCESS, os.getpid())


def _end(process: "subprocess.Popen[bytes]", connection: Connection) -> None:
    process.kill()
    process.wait()
    connection.close()


class Worker:
    """Runs each call in a child that is running no other, and keeps a few children for later calls.

    Call it on a thread, through `run_abandonable` or `Runtime.prepare`: the child is then killed if its client goes.
    """

    def __init__(self, memory: int = MEMORY_BYTES) -> None:
        self._memory = memory
        self._idle: queue.LifoQueue[Child] = queue.LifoQueue()
        self._busy: set[Child] = set()

    def start(self, *modules: str) -> None:
        """Have a child import these now, so that the first call need not wait for it."""
        self._idle.put(Child(self._memory, modules))

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float) -> T:
        """Raises TooCostly past `seconds` of processor time, or past the memory cap."""
        self._busy.add(child := self._take())
        try:
            return child.call(function, *arguments, seconds=seconds)
        finally:
            if child.alive and not child.strained and self._idle.qsize() < _MOST_IDLE:
                self._idle.put(child)
            else:
                child.close()
            self._busy.discard(child)

    def _take(self) -> Child:
        with contextlib.suppress(queue.Empty):
            if (child := self._idle.get(bool(self._busy), _START_SECONDS)).alive:
                return child
        return Child(self._memory)


def _serve(memory: int, modules: Sequence[str]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the inherited cap is lower still
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    for module in modules:
        importlib.import_module(module)
    connection = Connection(0)
    while True:
        function, arguments, seconds = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process, even inside native code
        try:
            reply: tuple[object, Exception | None] = (function(*arguments), None)
        except MemoryError:
            return
        except Exception as error:
            reply = (None, error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(reply)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2:])
