"""The public Python API. These names keep their meaning between releases; the rest of the package may change."""

import asyncio
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TypeVar

from slotwise.server import cli
from slotwise.server.conversation import Conversation, Image, Message, Tool, ToolCall
from slotwise.server.decisions.questions import Answer, Verdict
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.spec import option, switch
from slotwise.server.flags.table import Settings
from slotwise.server.parsers.parts import CallArguments, CallStart, Part, Reasoning, Text
from slotwise.server.python_api.assistant import Assistant
from slotwise.server.tasks.embed import Embeddings
from slotwise.server.tasks.generate import Delta, Event, Options, Reply
from slotwise.server.tasks.rerank import Ranking
from slotwise.slots.request import (
    CacheMiss,
    Finished,
    FinishReason,
    LogprobResult,
    Prefilled,
    Progress,
    SampledToken,
    Usage,
)

__all__ = [
    "Answer",
    "Assistant",
    "CacheMiss",
    "CallArguments",
    "CallStart",
    "Conversation",
    "Delta",
    "Embeddings",
    "Event",
    "FinishReason",
    "Finished",
    "Image",
    "LogprobResult",
    "Message",
    "Options",
    "Part",
    "Prefilled",
    "Progress",
    "Ranking",
    "Reasoning",
    "Reply",
    "RequestError",
    "SampledToken",
    "Settings",
    "StartupError",
    "Text",
    "Tool",
    "ToolCall",
    "Usage",
    "Verdict",
    "aload",
    "load",
    "option",
    "run_mode",
    "switch",
]

S = TypeVar("S", bound=Settings)


def load(*flags: object) -> Assistant:
    """Load a model with the command line's flags: load("-m", path, "-c", 4096). LLAMA_ARG_* is not read."""
    settings = parse_settings([str(flag) for flag in flags], {}, Settings)
    if settings.help or settings.version or settings.list_devices:
        raise StartupError("--help, --version and --list-devices are for the slotwise command, and not for load()")
    if settings.completion or settings.completion_bash:
        raise StartupError("--completion is for the slotwise command, and not for load()")
    cli.apply_to_process(settings)
    return Assistant(settings)


async def aload(*flags: object) -> Assistant:
    """As `load`, without blocking the event loop."""
    return await asyncio.to_thread(load, *flags)


def run_mode(main: Callable[[S], int], flags: type[S], arguments: Sequence[str] | None = None) -> int:
    """Run `main` as a built-in mode is run, with --help, variables, logging and one-line errors."""
    return cli.main(arguments, SimpleNamespace(main=main, Flags=flags))
