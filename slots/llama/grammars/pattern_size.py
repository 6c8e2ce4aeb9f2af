"""Counts the optional parts of a grammar's patterns.

llguidance bounds the work for one token, except in a long run of optional parts such as `a?b?a?b?`, where it grows
with the square of the run. The run may lie deep in a reply, so no trial of the grammar's start would meet it.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

_OPENING = r"(?P<open>\((?:\?[a-z-]*:)?)(?P<empty_first>(?=\|))?"
_SIGNS = rf"(?P<optional>[?*]|\{{0*,[0-9]*\}})|{_OPENING}|(?P<close>\))|(?P<bar>\|)"
_IN_REGEX = re.compile(rf"\\.|\[(?:\\.|[^\]\\])*\]|{_SIGNS}(?P<empty_next>(?=[|)]))?", re.DOTALL)
_IN_LARK = re.compile(rf'(?P<nothing>"")|"(?:\\.|[^"\\])*"|/(?P<regex>(?:\\.|[^/\\])*)/|(?P<name>[A-Z]\w*)|{_SIGNS}')
_TERMINAL = re.compile(r"^([A-Z]\w*): (.*)", re.MULTILINE)
_JSON_RULE = re.compile(r"^[^:\n]+: %json *(?=\{)", re.MULTILINE)


def most_optional_parts(lark: str) -> float:
    """In any one terminal or JSON pattern. Alternatives count by their squares, as their costs do."""
    bodies, sizes = dict(_TERMINAL.findall(lark)), dict[str, float]()

    def size_of(name: str) -> float:
        if name not in sizes:
            sizes[name] = 0  # llguidance will refuse a terminal that contains itself
            sizes[name] = _count(_IN_LARK.finditer(bodies.get(name, "")), size_of)
        return sizes[name]

    schemas = [json.JSONDecoder().raw_decode(lark, found.end())[0] for found in _JSON_RULE.finditer(lark)]
    patterns = [_count(_IN_REGEX.finditer(pattern), size_of) for pattern in _patterns(schemas)]
    return max([*map(size_of, bodies), *patterns], default=0)


def _count(pieces: Iterator[re.Match[str]], size_of: Callable[[str], float]) -> float:
    groups: list[list[float]] = [[0]]  # the open ones, each as the sizes of its alternatives
    for piece in pieces:
        match piece.lastgroup:
            case "open":
                groups.append([0])
            case "empty_first":
                groups.append([1])
            case "bar":
                groups[-1].append(0)
            case "empty_next":
                groups[-1].append(1)
            case "close" if len(groups) > 1:
                size = math.hypot(*groups.pop())
                groups[-1][-1] += size
            case "optional" | "nothing":
                groups[-1][-1] += 1
            case "regex":
                groups[-1][-1] += _count(_IN_REGEX.finditer(piece["regex"]), size_of)
            case "name":
                groups[-1][-1] += size_of(piece["name"])
    return math.hypot(*groups[0])


def _patterns(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(pattern := value.get("pattern"), str):
            yield pattern
        if isinstance(named := value.get("patternProperties"), dict):
            yield from named
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _patterns(item)
