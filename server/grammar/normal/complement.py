"""The values of a shape's kind that the shape lacks: one shape for each way to break it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.formats import FORMATS
from slotwise.server.grammar.normal.shapes import ALWAYS, NEVER, WHOLE, Formula, Shape


def complement(shape: Shape, keyword: str, negated: Callable[[Formula], Formula]) -> list[Shape]:
    whole = WHOLE[shape.kind]
    if shape.loosened or shape.narrowed or FORMATS.keys() & shape.formats:
        return [whole.loosen(keyword)]
    ways = _other_values(shape) if shape.values is not None else _breaches(shape, keyword, negated)
    return [replace(way, negated_by=keyword) for way in ways]


def _other_values(shape: Shape) -> Iterator[Shape]:
    assert shape.values is not None
    if shape.kind == "string":
        yield Shape("string", excluded=frozenset(shape.values))
    elif shape.kind == "number":
        points = sorted(shape.values)
        for low, high in zip([-math.inf, *points], [*points, math.inf], strict=True):
            yield Shape("number", low=(low, True), high=(high, False))
    elif rest := {value: None for value in WHOLE[shape.kind].values or () if value not in shape.values}:
        yield Shape(shape.kind, rest)


def _breaches(shape: Shape, keyword: str, negated: Callable[[Formula], Formula]) -> Iterator[Shape]:
    kind, (low, low_excluded), (high, high_included) = shape.kind, shape.low, shape.high
    if low > (-math.inf if kind == "number" else 0):
        yield Shape(kind, high=(low, low_excluded) if kind == "number" else (low - 1, True))
    if high < math.inf:
        yield Shape(kind, low=(high, high_included) if kind == "number" else (high + 1, False))
    if shape.step:
        yield Shape(kind, not_steps=(shape.step,))
    yield from (Shape(kind, step=step) for step in shape.not_steps)
    yield from (Shape(kind, patterns=(regex.complement(pattern),)) for pattern in shape.patterns)
    if shape.excluded:
        yield Shape(kind, dict.fromkeys(sorted(shape.excluded)))
    for index, item in enumerate(shape.prefix):
        if item is not ALWAYS:
            yield Shape(kind, low=(index + 1, False), prefix=(*[ALWAYS] * index, negated(item)))
    if shape.items is NEVER:
        yield Shape(kind, low=(len(shape.prefix) + 1, False))
    elif shape.items is not ALWAYS:
        some = Shape(kind, low=(len(shape.prefix) + 1, False), contains=((negated(shape.items), 1, math.inf),))
        yield some.loosen(keyword) if shape.prefix else some
    for item, fewest, most in shape.contains:
        if fewest:
            yield Shape(kind, items=negated(item)) if fewest == 1 else Shape(kind, contains=((item, 0, fewest - 1),))
        if most < math.inf:
            yield Shape(kind, contains=((item, int(most) + 1, math.inf),))
    if shape.unique:
        yield Shape(kind, low=(2, False)).loosen(keyword)
    yield from (Shape(kind, properties={key: NEVER}) for key in shape.required)
    for key, value in shape.properties.items():
        if value is not ALWAYS:
            yield Shape(kind, properties={key: negated(value)}, required=(key,))
    if shape.others or shape.names is not ALWAYS:
        yield Shape(kind, low=(1, False)).loosen(keyword)
