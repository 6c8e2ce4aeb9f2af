"""The public Python API. These names keep their meaning between releases; the rest of the package may change."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TypeVar

from slotwise.server import cli
from slotwise.server.conversation import Conversation, Message, Tool
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.spec import option, switch
from slotwise.server.flags.table import Settings
from slotwise.server.modes.assistant import Assistant
from slotwise.server.tasks.generate import Delta, Options, Reply

__all__ = [
    "Assistant",
    "Conversation",
    "Delta",
    "Message",
    "Options",
    "Reply",
    "RequestError",
    "Settings",
    "StartupError",
    "Tool",
    "load",
    "option",
    "run_mode",
    "switch",
]

S = TypeVar("S", bound=Settings)


def load(*flags: object) -> Assistant:
    """Load a model with the command line's flags: load("-m", path, "-c", 4096). LLAMA_ARG_* is not read."""
    settings = parse_settings([str(flag) for flag in flags], {}, Settings)
    cli.apply_to_process(settings)
    return Assistant(settings)


def run_mode(main: Callable[[S], int], flags: type[S], arguments: Sequence[str] | None = None) -> int:
    """Run `main` as a built-in mode is run, with --help, variables, logging and one-line errors."""
    return cli.main(arguments, SimpleNamespace(main=main, Flags=flags))
