"""Lets a grammar take up a reply where the client's own beginning of it breaks off."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# A string, a separator or spaces. Spaces after a number stay if the reply could otherwise add digits to it.
_PIECE = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|(?<![0-9])\s+|\s+(?=[,\]}])|[,:]', re.DOTALL)
_KEY = re.compile(r'("(?:[^"\\]++|\\.)*+")\s*+(:|\Z)?|".*', re.DOTALL)
_OPENING = re.compile(r'\A\s*[{\["]|(?:\[\s*)?\{\s*(?:"|\Z)')


def begun_json(text: str) -> str:
    """The text from where JSON starts in it, as after a line of prose or a code fence. Or else all of it."""
    found = _OPENING.search(text)
    return text[found.start() if found else 0 :].lstrip()


def layouts(text: str) -> Iterator[str]:
    """The start of a JSON value as each of the grammars would space it."""
    for gap in ("", " "):
        spacing = {",": f",{gap}", ":": f":{gap}"}
        yield _PIECE.sub(lambda found, spacing=spacing: spacing.get(found[0], _respelled(found[0])), text)  # type: ignore[misc]


def _respelled(piece: str) -> str:
    """Grammars allow only the escapes that a string needs."""
    for ending in ("", '"'):  # the last string may be open
        with suppress(ValueError):
            return json.dumps(json.loads(piece + ending), ensure_ascii=False).encode().decode().removesuffix(ending)
    return "" if piece.isspace() else piece


def in_order_of(schema: Any, text: str) -> Any:
    """The schema with its properties in the order in which the text has them, and the others after those."""
    keys = dict.fromkeys(found[1] for found in _KEY.finditer(text) if found[2] is not None)
    places = {key: place for place, key in enumerate(map(_respelled, keys))}

    def place(name: str) -> int:
        return places.get(json.dumps(name, ensure_ascii=False), len(places))

    def ordered(value: Any, is_properties: bool = False) -> Any:
        if isinstance(value, dict):
            names = sorted(value, key=place) if is_properties else value
            return {name: ordered(value[name], name == "properties" and not is_properties) for name in names}
        return [ordered(item) for item in value] if isinstance(value, list) else value

    return ordered(schema)
