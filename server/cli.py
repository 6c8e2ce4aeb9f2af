"""The `slotwise` command. It imports little before it must, so that --help is instant."""

import os
import sys
from collections.abc import Sequence

from slotwise.server.errors import StartupError
from slotwise.server.flags.help import terminal_help
from slotwise.server.flags.parse import parse_settings
from slotwise.server.logs import configure_logging

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except StartupError as error:
        print(f"slotwise: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(arguments: list[str]) -> int:
    if arguments[:1] == ["serve"]:
        del arguments[0]
    settings = parse_settings(arguments, os.environ)
    if settings.help:
        print(terminal_help())
        return 0
    if settings.version:
        from importlib.metadata import version

        print(f"slotwise {version('slotwise')} (llama-cpp-python {version('llama-cpp-python')})")
        return 0
    configure_logging(5 if settings.verbose else settings.verbosity)
    # numpy's own thread pool would only compete with the engine's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from slotwise.server.modes.serve import serve

    return serve(settings)


if __name__ == "__main__":
    sys.exit(main())
