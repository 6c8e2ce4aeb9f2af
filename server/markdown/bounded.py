"""Renders Markdown in a worker process: a parser's or a lexer's regular expression cannot be interrupted."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import orjson

from slotwise.slots.worker import TooCostly, Worker

_SECONDS, _CHARACTERS_A_SECOND = 1.0, 100_000  # of processor time for one text; a lexer's first use takes a part
_SECONDS_A_REQUEST = 10.0
_ALWAYS_SENT, _MOST_GROWTH = 1 << 16, 40  # characters of a tree, and how many more for each of its text

_worker = Worker(memory=160 << 20)


def render_all(texts: Sequence[str], growing: bool) -> list[bytes]:
    """Each text's tree as JSON. A text that costs too much loses colours and formulas, and then all markup."""
    deadline = time.monotonic() + _SECONDS_A_REQUEST
    return [_render(text, growing, deadline) or _plain(text, growing) for text in texts]


def _render(text: str, growing: bool, deadline: float) -> bytes | None:
    seconds = _SECONDS + len(text) / _CHARACTERS_A_SECOND
    for coloured in (True, False):
        if time.monotonic() < deadline:
            with contextlib.suppress(TooCostly):
                return _worker.call(_tree_as_json, text, growing, coloured, seconds=seconds)
    return None


def _plain(text: str, growing: bool) -> bytes:
    nodes = [["p", {"class": "plain"}, text]]
    if growing:
        return orjson.dumps({"done": [], "lines": 0, "open": nodes})
    return orjson.dumps({"done": nodes, "lines": text.count("\n"), "open": []})


def _tree_as_json(text: str, growing: bool, coloured: bool) -> bytes | None:
    """None if the tree is far larger than its text, as when many links refer to one long address."""
    from slotwise.server.markdown.tree import render  # only the worker needs its libraries

    tree = render(text, growing, coloured)
    return orjson.dumps(tree) if _size(tree) <= _ALWAYS_SENT + _MOST_GROWTH * len(text) else None


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return 2 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 3 + len(value) if isinstance(value, str) else 1
