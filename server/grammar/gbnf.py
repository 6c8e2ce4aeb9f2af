"""llama.cpp's GBNF as llguidance's Lark.

llguidance has a converter, but it makes a lexeme of every rule that it can, and lexemes are greedy: `word "s"`
could never end. Here a grammar without recursion is one lexeme, and in any other each character is.
"""

import graphlib
import re
from collections.abc import Callable
from typing import NoReturn

from slotwise.server.errors import RequestError
from slotwise.slots.abandonment import stop_if_abandoned

_LEXEME = re.compile(
    r"""(?P<skip>\s+|\#[^\r\n]*) | (?P<head>[\w-]+)[ \t]*::= | (?P<name>[\w-]+)
    | "(?P<literal>(?:[^"\\]|\\.)*)" | \[(?P<set>(?:[^\]\\]|\\.)*)\] | (?P<token>!?<[^>]+>)
    | (?P<repeat>[*+?]|\{\s*[0-9]{1,6}\s*(?:,\s*[0-9]{0,6}\s*)?\}) | (?P<sign>[()|.]) | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\?.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", **{sign: sign for sign in '\\"[]-'}}
_NAME = "\0"  # becomes a capital in a lexeme's name, and a small letter in a rule's
LONGEST_GRAMMAR = 1 << 20  # characters
MOST_RULES = 10_000  # with groups; llguidance follows them on the stack
_DEEPEST_LEXEME = 200


class _Translation:
    def __init__(self, source: str, token_id: Callable[[str], int | None]) -> None:
        self._source = source
        self._token_id = token_id
        self._position = 0
        self.numbers = {"root": 0}
        self.bodies: dict[int, str] = {}
        self.uses: dict[int, set[int]] = {}
        self.has_tokens = False
        self._open: list[tuple[int, list[list[str]]]] = []  # a rule and the groups within it, as alternatives
        for match in _LEXEME.finditer(source):
            stop_if_abandoned()
            self._position = match.start()
            if match.lastgroup not in (None, "skip"):
                self._read(match.lastgroup, match[match.lastgroup])
        self._end_rule()

    def _fail(self, problem: str) -> NoReturn:
        raise RequestError(f"grammar: {problem} on line {self._source.count(chr(10), 0, self._position) + 1}")

    def _read(self, kind: str, text: str) -> None:
        if kind == "head":
            self._end_rule()
            self._open.append((self._number(text), [[]]))
            return
        if kind == "stray" or not self._open:
            self._fail(f"unexpected {text[:20]!r}")
        alternatives = self._open[-1][1]
        if kind == "repeat":
            if not alternatives[-1]:
                self._fail(f"{text} has nothing to repeat")
            item = alternatives[-1].pop()
            if item[-1] in "*+?}":
                item = self._define(self._number(), [[item]])
            alternatives[-1].append(item + "".join(text.split()))
        elif kind != "sign" or text == ".":
            alternatives[-1].append(self._item(kind, text))
        elif text == "|":
            alternatives.append([])
        elif text == "(":
            self._open.append((self._number(), [[]]))
        elif len(self._open) == 1:
            self._fail("unexpected ')'")
        else:
            group = self._define(*self._open.pop())
            self._open[-1][1][-1].append(group)

    def _item(self, kind: str, text: str) -> str:
        if kind == "name":
            return f"{_NAME}{self._number(text)}"
        if kind == "literal":
            return "(" + (" ".join(f"/{self._escaped(c)}/" for c in _CHARACTER.findall(text)) or '""') + ")"
        if kind == "set":
            return self._set(text)
        return self._token(text) if kind == "token" else "/(?s:.)/"

    def _set(self, text: str) -> str:
        negated = text.startswith("^")
        rest, members = _CHARACTER.findall(text[negated:])[::-1], ""
        while rest:
            members += self._escaped(rest.pop())
            if len(rest) > 1 and rest[-1] == "-":
                members += rest.pop() + self._escaped(rest.pop())
        return f"/[{'^' * negated}{members}]/"

    def _escaped(self, written: str) -> str:
        if len(written) == 2 and written[1] not in _ESCAPES:
            self._fail(f"unknown escape {written}")
        code = int(written[2:], 16) if len(written) > 2 else ord(_ESCAPES[written[1]] if written[1:] else written)
        return f"\\x{{{code:x}}}"

    def _token(self, text: str) -> str:
        self.has_tokens = True
        negation, name = "^" * text.startswith("!"), text.removeprefix("!")
        ids = re.fullmatch(r"<\[([0-9,-]+)\]>", name)
        token = ids[1] if ids else self._token_id(name)
        if token is None:
            self._fail(f"{name[:50]} is not one token")
        return f"<[{negation}{token}]>"

    def _number(self, name: str = "") -> int:
        if len(self.numbers) > MOST_RULES:
            self._fail(f"the limit of {MOST_RULES} rules and groups is passed")
        return self.numbers.setdefault(name or f"({len(self.numbers)})", len(self.numbers))

    def _define(self, number: int, alternatives: list[list[str]]) -> str:
        self.bodies[number] = " | ".join(" ".join(items) or '""' for items in alternatives)
        self.uses[number] = {int(used) for used in re.findall(rf"{_NAME}(\d+)", self.bodies[number])}
        return f"{_NAME}{number}"

    def _end_rule(self) -> None:
        if len(self._open) > 1:
            self._fail("a ')' is missing")
        if self._open:
            self._define(*self._open.pop())


def gbnf_to_lark(source: str, token_id: Callable[[str], int | None]) -> str:
    if len(source) > LONGEST_GRAMMAR:
        raise RequestError(f"grammar: it is longer than the limit of {LONGEST_GRAMMAR} characters")
    translation = _Translation(source, token_id)
    for name, number in translation.numbers.items():
        if number not in translation.bodies:
            raise RequestError(f"grammar: the rule {name!r} is not defined")
    lark = f"start: {_NAME}0\n" + "".join(f"{_NAME}{number}: {body}\n" for number, body in translation.bodies.items())
    is_lexeme = not translation.has_tokens and _is_shallow(translation.uses)
    return lark.replace(_NAME, "R" if is_lexeme else "r")


def _is_shallow(uses: dict[int, set[int]]) -> bool:
    depths: dict[int, int] = {}
    try:
        for rule in graphlib.TopologicalSorter(uses).static_order():
            depths[rule] = 1 + max((depths[used] for used in uses[rule]), default=0)
    except graphlib.CycleError:
        return False
    return max(depths.values()) <= _DEEPEST_LEXEME
