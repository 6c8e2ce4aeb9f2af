"""The `slotwise` command. It imports little before it must, so that --help is instant."""

import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slotwise.server.errors import StartupError
from slotwise.server.flags.completion import completion_script
from slotwise.server.flags.help import terminal_help
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.modes.process import apply_to_process

__all__ = ["MODES", "apply_to_process", "main"]

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
# Each is a module of slotwise.server.modes with `main(settings)`, and `Flags` if it has flags of its own.
MODES = {
    "serve": "answer HTTP requests (the default)",
    "run": "answer a prompt, or standard input, and exit",
    "chat": "chat at the terminal",
    "decide": "answer questions about a text, or about each row of a table",
    "calibrate": "teach one question from labelled examples",
    "inspect": "describe a model, and the memory that these flags need",
    "models": "list, pull or remove models",
}


def main(arguments: Sequence[str] | None = None, mode: Any = None) -> int:
    """`mode` replaces the built-in ones."""
    try:
        status = _run(list(sys.argv[1:] if arguments is None else arguments), mode)
        print(end="", flush=True)  # here, where a closed pipe is caught
        return status
    except StartupError as error:
        print(f"slotwise: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE


def _run(arguments: list[str], mode: Any) -> int:
    # numpy's own thread pool would only compete with the engine's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    modes = {} if mode else MODES
    if arguments and arguments[0].isalpha() and modes and arguments[0] not in modes:
        raise StartupError(f"unexpected argument {arguments[0]!r}; the modes are {', '.join(modes)}")
    name = arguments.pop(0) if arguments and arguments[0] in modes else "serve"
    mode = mode or (None if name == "serve" else _mode(name))
    kind = getattr(mode, "Flags", Settings)
    settings = parse_settings(arguments, os.environ, kind)
    if settings.help:
        print(terminal_help(modes, kind))
        return 0
    if settings.version:
        from importlib.metadata import version

        print(f"slotwise {version('slotwise')} (llama-cpp-python {version('llama-cpp-python')})")
        return 0
    if shell := "bash" if settings.completion_bash else settings.completion:
        if not modes:
            raise StartupError("only the slotwise command has a completion script")
        print(completion_script(shell, modes, {name: getattr(_mode(name), "Flags", Settings) for name in modes}))
        return 0
    if settings.list_devices:
        return int(_mode("inspect").list_devices())
    apply_to_process(settings, serves=mode is None)
    return int((mode or _mode(name)).main(settings))


def _mode(name: str) -> ModuleType:
    return importlib.import_module(f"slotwise.server.modes.{name}")


if __name__ == "__main__":
    sys.exit(main())
