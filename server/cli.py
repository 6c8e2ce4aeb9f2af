"""The `slotwise` command. It imports little before it must, so that --help is instant."""

import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from slotwise.server.errors import StartupError
from slotwise.server.flags.help import terminal_help
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.logs import configure_logging

_INTERRUPTED = 130
# Each is a module of slotwise.server.modes with `main(settings)`, and `Flags` if it has flags of its own.
MODES = {
    "serve": "answer HTTP requests (the default)",
    "run": "answer a prompt, or standard input, and exit",
    "chat": "chat at the terminal",
    "inspect": "describe a model, and the memory that these flags need",
}


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except StartupError as error:
        print(f"slotwise: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(arguments: list[str]) -> int:
    # numpy's own thread pool would only compete with the engine's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    name = arguments.pop(0) if arguments and arguments[0] in MODES else "serve"
    kind = Settings if name == "serve" else getattr(_mode(name), "Flags", Settings)
    settings = parse_settings(arguments, os.environ, kind)
    if settings.help:
        print(terminal_help(MODES, kind))
        return 0
    if settings.version:
        from importlib.metadata import version

        print(f"slotwise {version('slotwise')} (llama-cpp-python {version('llama-cpp-python')})")
        return 0
    verbosity = 0 if settings.log_disable else 5 if settings.verbose else settings.verbosity
    configure_logging(verbosity, settings.log_file, settings.log_jsonl)
    return int(_mode(name).main(settings))


def _mode(name: str) -> ModuleType:
    return importlib.import_module(f"slotwise.server.modes.{name}")


if __name__ == "__main__":
    sys.exit(main())
