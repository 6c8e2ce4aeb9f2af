"""JSON objects one after another, on a line each or not, or in an array."""

import json
import re
from collections.abc import Iterator

from slotwise.server.tables.table import Row, Table, TableError
from slotwise.slots.abandonment import stop_if_abandoned

_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*)*+")
_FIRST_OBJECT = re.compile(r'\[?\s*+\{\s*+["}]')


def holds_objects(text: str) -> bool:
    return bool(_FIRST_OBJECT.match(text, _skip(text, 0)))


def json_table(text: str) -> Table:
    start = _skip(text, 0)
    in_array = text.startswith("[", start) and text.rstrip().endswith("]")
    rows = list(_rows(text.rstrip()[:-1], start + 1) if in_array else _rows(text, start))
    return Table("json" if in_array else "jsonl", {key: key for row in rows for key in row.fields}, rows)


def _skip(text: str, at: int) -> int:
    match = _BETWEEN_VALUES.match(text, at)
    return match.end() if match else at


def _rows(text: str, at: int) -> Iterator[Row]:
    decoder, line, counted = json.JSONDecoder(strict=False), 1, 0
    while (at := _skip(text, at)) < len(text):
        stop_if_abandoned()
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, end = decoder.raw_decode(text, at)
            # A text that was cut in the middle of an emoji ends with half of it, which becomes U+FFFD.
            halves = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            value = json.loads(halves.decode("utf-16", "replace"))
        except json.JSONDecodeError as error:
            raise TableError(f"not valid JSON: {error.msg.removesuffix(' starting at')}", error.lineno) from None
        except (ValueError, RecursionError):
            raise TableError("holds a value too large to read", line) from None
        if not isinstance(value, dict):
            raise TableError('expected an object such as {"text": ...}', line)
        yield Row(line, value, text[at:end])
        at = end
