"""Run a function in a short-lived process, so its imports and buffers never stay in the server.

multiprocessing would import the main module again and leave its resource tracker running.
"""

import importlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from slotwise.server.errors import StartupError

log = logging.getLogger("slotwise")


def run_in_child(activity: str, function: str, *arguments: object) -> Any:
    """Call "module:name". Its result, log lines and StartupError arrive as if it had run here."""
    # -P keeps the user's working directory off the child's import path.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        with suppress(EOFError, BrokenPipeError):
            _send(child.stdin, (function, arguments))
            while True:
                match pickle.load(child.stdout):
                    case "log", level, message:
                        log.log(level, "%s", message)
                    case "error", message:
                        raise StartupError(message)
                    case "result", result:
                        return result
    raise StartupError(f"{activity} was stopped (exit status {child.returncode}): check free memory and start again")


def _send(pipe: Any, message: tuple[object, ...]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


class _LogToParent(logging.Handler):
    def __init__(self, pipe: BinaryIO) -> None:
        super().__init__()
        self.pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        _send(self.pipe, ("log", record.levelno, record.getMessage()))


def _stop_when_parent_leaves() -> None:
    os.read(0, 1)  # returns when the parent's end closes, however the parent ended
    os.kill(os.getpid(), signal.SIGTERM)


def _ignore_stop_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)


def _unwind(number: int, _frame: object) -> None:
    """Exit through the `finally` blocks that remove partial files, and let no second signal cut them."""
    _ignore_stop_signals()
    sys.exit(128 + number)


def _main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _unwind)
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print() must not corrupt the replies
    log.addHandler(_LogToParent(pipe))
    log.setLevel(logging.DEBUG)
    log.propagate = False

    target, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_when_parent_leaves, daemon=True).start()
    module, _, name = target.partition(":")
    function: Callable[..., object] = getattr(importlib.import_module(module), name)
    try:
        reply = ("result", function(*arguments))
    except StartupError as error:
        reply = ("error", str(error))
    _ignore_stop_signals()
    _send(pipe, reply)


if __name__ == "__main__":
    _main()
