"""Cheaper stand-ins for tools whose grammar is too much to compile."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace

from slotwise.server.conversation import Tool
from slotwise.server.grammar.arguments import Schema, arguments_schema, variants
from slotwise.server.grammar.rules import UncompilableError
from slotwise.server.grammar.schemas import note_loosened, tool_schema

_SUSPECTS = 6  # the largest tools, which are tried alone


def ever_looser(tools: tuple[Tool, ...], try_alone: Callable[[Tool], None]) -> Iterator[tuple[Tool, ...]]:
    """The tools, with more of them in outline each time, and at last with any arguments.

    `try_alone` raises UncompilableError, which is passed on if the tool is strict.
    """
    schemas = {
        index: tool_schema(tool.name, arguments_schema(tool.parameters), tool.strict, len(tools))
        for index, tool in enumerate(tools)
    }
    largest = sorted(schemas, key=lambda index: -len(json.dumps(schemas[index])))
    guilty = []
    for index in largest[:_SUSPECTS]:
        try:
            try_alone(tools[index])
        except UncompilableError:
            if tools[index].strict:
                raise
            guilty.append(index)
    looser = list(tools)

    def loosen(indices: list[int], simplify: Callable[[Schema], Schema]) -> Iterator[tuple[Tool, ...]]:
        before = tuple(looser)
        for index in indices:
            looser[index] = replace(tools[index], parameters=simplify(schemas[index]))
            note_loosened(tools[index].name, ["properties"])
        if tuple(looser) != before:
            yield tuple(looser)

    yield from loosen(guilty, _outline)
    yield from loosen(guilty, _any_object)
    innocent = [index for index in largest if index not in guilty and not tools[index].strict]
    yield from loosen(innocent[: len(innocent) // 4], _outline)
    yield from loosen(innocent, _outline)
    yield from loosen(innocent, _any_object)
    for index in largest[_SUSPECTS:]:
        if tools[index].strict:
            try_alone(tools[index])


def _any_object(_: Schema) -> Schema:
    return {"type": "object"}


def _outline(root: Schema) -> Schema:
    """Only the names and types of the parameters, and which are required."""
    (_, shape), *others = variants(root, root)
    if others or "properties" not in shape:
        return _any_object(root)
    outlines: dict[str, Schema | bool] = {}  # by the text of a value's schema, which many may share
    for value in shape["properties"].values():
        if repr(value) not in outlines:
            types = [variant.get("type", kind) for kind, variant in variants(value, root)]
            outlines[repr(value)] = bool(types) and {"type": list(dict.fromkeys(types))}
    properties = {key: outlines[repr(value)] for key, value in shape["properties"].items()}
    is_open = "patternProperties" in shape or shape["additionalProperties"] is not False
    return {"type": "object", "properties": properties, "required": shape["required"], "additionalProperties": is_open}
