"""Shows a reply as it streams."""

import re
import sys
from collections.abc import Generator
from contextlib import closing
from typing import TextIO

from slotwise.server.parsers.parts import Reasoning, Text
from slotwise.server.tasks.generate import Delta, Event
from slotwise.slots.request import Finished

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a reply must not steer the terminal


class ReplyPrinter:
    """The answer goes to stdout, and reasoning to stderr. After an interruption it holds what was shown."""

    def __init__(self) -> None:
        self.text = ""
        self.reasoning = ""
        self.finished: Finished | None = None
        self._open_line: TextIO | None = None

    def show(self, events: Generator[Event, None, None]) -> None:
        with closing(events):
            try:
                for event in events:
                    self._take(event)
            finally:
                self._end_line()
        if self.finished and self.finished.reason == "window":
            note("the reply stopped because the window is full: add --context-shift, or raise -c if the model allows")

    def _take(self, event: Event) -> None:
        if isinstance(event, Finished):
            self.finished = event
        for part in event.parts if isinstance(event, Delta) else ():
            if isinstance(part, Text) and part.text:
                self.text += part.text
                self._write(part.text, sys.stdout)
            elif isinstance(part, Reasoning) and part.text:
                self.reasoning += part.text
                self._write(part.text, sys.stderr)

    def _write(self, text: str, target: TextIO) -> None:
        if self._open_line is not target:
            self._end_line()
        self._open_line = None if text.endswith("\n") else target
        if target.isatty():
            text = _CONTROLS.sub("", text)
        print(_faint(text) if target is sys.stderr else text, end="", file=target, flush=True)

    def _end_line(self) -> None:
        if self._open_line:
            print(file=self._open_line, flush=True)
        self._open_line = None


def note(text: str) -> None:
    print(_faint(text), file=sys.stderr, flush=True)


def _faint(text: str) -> str:
    return f"\x1b[2m{text}\x1b[0m" if sys.stderr.isatty() else text
