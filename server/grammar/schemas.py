"""Brings the schemas of answers and tools into normal form, and refuses or logs what that had to loosen."""

import functools
import json
import logging
import zlib
from collections.abc import Iterable
from typing import Any

from slotwise.server.errors import RequestError
from slotwise.server.grammar.normal.budget import Budget
from slotwise.server.grammar.normal.shapes import WHOLE, Formula, of
from slotwise.server.grammar.normal.solver import Solver
from slotwise.server.grammar.normal.validity import InvalidSchemaError
from slotwise.server.grammar.normal.writer import Writer

log = logging.getLogger("slotwise")

Schema = dict[str, Any]

LONGEST_SCHEMA = 1 << 20  # characters
DEEPEST_SCHEMA = 20_000  # levels, through references: llguidance follows them on the stack
_STEPS = 200_000  # for one schema, besides one for each of its characters
_TOOLS_WITH_ALL_STEPS = 8  # more tools than this share as many steps
_LONGEST_CACHED = 1 << 14


def enforceable(schema: Schema) -> Schema:
    """An answer's schema in normal form. It allows no value that the original forbids."""
    return _normalised(schema, "the schema", strict=True, is_tool=False, steps=_STEPS)[0]


def tool_schema(name: str, parameters: Schema, strict: bool, tool_count: int = 1) -> Schema:
    """A tool's schema in normal form. Unless it is strict, what cannot be enforced is let go."""
    steps = _STEPS * _TOOLS_WITH_ALL_STEPS // max(tool_count, _TOOLS_WITH_ALL_STEPS)
    subject = f"the parameters of the tool {name!r}"
    schema, loosened = _normalised(parameters, subject, strict, is_tool=True, steps=steps)
    note_loosened(name, loosened)
    return schema


def note_loosened(tool: str, keywords: Iterable[str]) -> None:
    for keyword in keywords:
        _log_once(tool, keyword)


@functools.lru_cache(4096)
def _log_once(tool: str, keyword: str) -> None:
    log.warning('tool %r: "%s" is not fully enforced', tool, keyword)


def _normalised(schema: Schema, subject: str, strict: bool, is_tool: bool, steps: int) -> tuple[Schema, list[str]]:
    text, field = json.dumps(schema), "tools" if is_tool else "json_schema"
    if len(text) > LONGEST_SCHEMA:
        raise RequestError(f"a schema is longer than the limit of {LONGEST_SCHEMA} characters", field=field)
    try:
        normal, loosened = (_recent if len(text) <= _LONGEST_CACHED else _normal_text)(text, strict, is_tool, steps)
    except InvalidSchemaError as error:
        raise RequestError(f"{subject} cannot be enforced: {error}", field=field) from None
    return json.loads(zlib.decompress(normal)), list(loosened)


def _normal_text(text: str, strict: bool, is_tool: bool, steps: int) -> tuple[bytes, tuple[str, ...]]:
    """Compressed for the cache: a short schema may have a long normal form, but then a repetitive one."""
    schema = json.loads(text)
    depths: dict[object, int] = {}
    _note_references(schema, 1, depths, rebased='"$id"' in text or '"id": "' in text)
    if sum(depths.values()) > DEEPEST_SCHEMA:
        raise RequestError(f"a schema has too many references to follow: the limit is {DEEPEST_SCHEMA} levels")
    solver = Solver(schema, Budget(steps + len(text)))
    root, writer = solver.reader.formula(schema), Writer(solver, strict)
    normal = writer.write(Formula("all", (of(WHOLE["object"]), root)) if is_tool else root)
    if normal is None and strict:
        kind = '"type" or another keyword rules out every object' if is_tool else "no value satisfies it"
        raise InvalidSchemaError(f"{kind} (does it contradict or require itself?)")
    # A format that is not enforced is an annotation, which forbids nothing.
    if strict and (keywords := sorted(writer.loosened - {"format"})):
        reasons = solver.reader.reasons
        named = (f'"{keyword}"' + (f" ({reasons[keyword]})" if keyword in reasons else "") for keyword in keywords)
        raise InvalidSchemaError(f"{', '.join(named)} cannot be guaranteed")
    if normal is None:
        normal, writer.loosened = {"type": "object"}, {"type"}
    return zlib.compress(json.dumps(normal).encode(), 1), tuple(sorted(writer.loosened))


_recent = functools.lru_cache(256)(_normal_text)  # an agent sends the same tools with every turn


def _note_references(value: Any, depth: int, depths: dict[object, int], rebased: bool) -> None:
    """A path follows each reference once at most. In a schema with ids, equal texts may be different references."""
    if isinstance(value, dict):
        if isinstance(reference := value.get("$ref"), str):
            key = id(value) if rebased else reference
            depths[key] = max(depth, depths.get(key, 0))
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _note_references(item, depth + 1, depths, rebased)
