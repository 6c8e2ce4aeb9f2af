"""Builds a Lark grammar for llguidance.

Its lexer is greedy and never backs up. So whitespace belongs to the terminal after it: on its own it would lose to
any longer terminal that starts with whitespace too.
"""

import json
import re
from typing import Any

from slotwise.server.errors import RequestError
from slotwise.server.grammar.lark import SPACED, normal_json_rule

SPACE = r"[ \t\n]{0,4}"
ANYTHING = "(?s:.*)"
_MOST_WRITTEN = 1 << 23  # characters: some styles repeat a schema's definitions for each parameter


class UncompilableError(RequestError):
    """A grammar is too much for its compiler, or has a fault that only the compiler finds."""


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


def escape(text: str) -> str:
    """A regular expression for a text, which Python and llguidance read alike."""
    escaped = re.sub(r"[\\.+*?()|\[\]{}^$/]", r"\\\g<0>", text)
    return re.sub(r"[\x00-\x1f]", lambda found: rf"\x{ord(found[0]):02x}", escaped)


def without(*texts: str) -> str:
    """A terminal for any text that contains none of these."""
    return f"(/{ANYTHING}/ & ~/{ANYTHING}({'|'.join(map(escape, texts))}){ANYTHING}/)"


class Rules:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._count = self._written = 0
        self._known: dict[tuple[str, str], str] = {}

    def name(self, prefix: str = "r") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def define(self, name: str, body: str) -> None:
        self._spend(body)
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str, attributes: str = "") -> str:
        return self._shared("r", attributes, body)

    def terminal(self, body: str) -> str:
        return self._shared("T", "", body)

    def json(self, schema: dict[str, Any], indented: bool = False) -> str:
        """For a schema in normal form. Models differ on the space after a separator, so that is left to them."""
        gap = r"[ \n]{0,40}" if indented else " ?"
        layout = SPACED | {
            "item_separator": f",{gap}",
            "key_separator": ": ?",
            "json_allow_general_unicode_escapes": True,
        }
        layout |= {"whitespace_pattern": r"[ \n]{1,40}"} if indented else {}
        return self.rule(normal_json_rule(schema, layout))

    def text(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines, ""])

    def _shared(self, prefix: str, attributes: str, body: str) -> str:
        key = (prefix + attributes, body)
        if key not in self._known:
            self._known[key] = self.name(prefix)
            self.define(self._known[key] + attributes, body)
        else:
            self._spend(body)
        return self._known[key]

    def _spend(self, body: str) -> None:
        self._written += len(body)
        if self._written > _MOST_WRITTEN:
            raise UncompilableError(f"the grammar would pass {_MOST_WRITTEN} characters")
