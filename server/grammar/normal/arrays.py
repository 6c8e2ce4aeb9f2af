"""Writes an array's shape. `uniqueItems` and `contains` are kept where the arrays that they allow can be listed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from slotwise.server.grammar.normal.budget import ExhaustedError
from slotwise.server.grammar.normal.scalars import Draft, counts
from slotwise.server.grammar.normal.shapes import NEVER, Formula, Shape, constant, of
from slotwise.server.grammar.normal.solver import MOST_SHAPES, Solver

_LONGEST_LISTED = 8
_MOST_ARRAYS = 65  # every arrangement of up to four values


def array(shape: Shape, solver: Solver) -> list[Draft]:
    end = next((index for index, item in enumerate((*shape.prefix, shape.items)) if item is NEVER), math.inf)
    fewest = max([shape.fewest, *(fewest for _, fewest, _ in shape.contains)])
    shapes = [replace(shape, low=(fewest, False), high=(min(shape.most, end), True))]
    for rule in shape.contains:
        try:
            counted = [each for one in shapes for each in _containing(one, *rule, solver)]
            if len(counted) > MOST_SHAPES:
                raise ExhaustedError
            shapes = counted
        except ExhaustedError:
            shapes = [each.loosen(shape.negated_by or "contains") for each in shapes]
    if shape.unique:
        try:
            shapes = [each for one in shapes for each in _unique(one, solver)]
        except ExhaustedError:
            shapes = [each.loosen("uniqueItems") for each in shapes]
    return [_draft(each) for each in shapes if each.fewest <= each.most]


def _draft(shape: Shape) -> Draft:
    draft = Draft({"type": "array", "items": shape.items}, set(shape.loosened))
    draft.schema |= counts("Items", shape.fewest, shape.most, draft.loosened)
    if prefix := shape.prefix[: int(min(shape.most, len(shape.prefix)))]:
        draft.schema["prefixItems"] = list(prefix)
    if shape.most <= len(prefix):
        draft.schema["items"] = NEVER
    draft.needs = [*prefix, shape.items][: shape.fewest]
    return draft


def _containing(shape: Shape, wanted: Formula, fewest: int, most: float, solver: Solver) -> Iterator[Shape]:
    """One shape for each choice of the places that match."""
    all_of, unwanted = solver.intersector.all_of, solver.intersector.negated(wanted, "contains")
    solver.budget.spend(8 + len(shape.prefix))
    items = (*shape.prefix, shape.items)
    if fewest > min(most, shape.most):
        return
    if not fewest and most >= shape.most:
        yield shape
    elif not any(solver.look(all_of(item, unwanted)) for item in items):
        yield replace(shape, high=(min(shape.most, most), True))
    elif most == 0 or not any(solver.look(all_of(item, wanted)) for item in items):
        if not fewest:
            *prefix, rest = (all_of(item, unwanted) for item in items)
            yield replace(shape, prefix=tuple(prefix), items=rest)
    elif shape.most > _LONGEST_LISTED:
        raise ExhaustedError
    else:
        places = range(int(shape.most))
        bounded = most < shape.most
        for count in range(fewest, int(most if bounded else fewest) + 1):
            for chosen in combinations(places, count):
                solver.budget.spend(8 + len(places))
                tests = [[wanted] if place in chosen else [unwanted] * bounded for place in places]
                prefix = [all_of(shape.item(place), *tests[place]) for place in places]
                yield replace(
                    shape, prefix=tuple(prefix), low=(max(shape.fewest, max(chosen, default=0) + bool(chosen)), False)
                )


def _unique(shape: Shape, solver: Solver) -> list[Shape]:
    if shape.most < 2:
        return [shape]
    arrays: list[list[Any]] = []
    level: list[list[tuple[str, Any]]] = [[]]
    while level:
        length = len(level[0])
        arrays += [[value for _, value in each] for each in level if length >= shape.fewest]
        options = solver.look(shape.item(length)) if length < shape.most else []
        if any(option.values is None or option.loosened for option in options):
            raise ExhaustedError
        solver.budget.spend(8 * len(level) * sum(len(option.values or ()) for option in options))
        values = [(option.kind, value) for option in options for value in option.values or ()]
        level = [[*each, value] for each in level for value in values if value not in each]
        if len(arrays) + len(level) > _MOST_ARRAYS:
            raise ExhaustedError
    single = {(type(value), value): of(constant(value)) for each in arrays for value in each}
    return [
        replace(shape, prefix=prefix, low=(len(prefix), False), high=(len(prefix), True))
        for prefix in (tuple(single[type(value), value] for value in each) for each in arrays)
    ]
