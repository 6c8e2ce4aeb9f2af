"""Writes an object's shape: each key gets one schema, and counts apply only where no listed property is optional."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from slotwise.server.grammar.normal import regex, scalars
from slotwise.server.grammar.normal.budget import ExhaustedError
from slotwise.server.grammar.normal.regex import Regex
from slotwise.server.grammar.normal.scalars import Draft
from slotwise.server.grammar.normal.shapes import ALWAYS, LISTED, NEVER, Formula, Shape
from slotwise.server.grammar.normal.solver import MOST_SHAPES, Solver

_MOST_REGIONS = 16
_LONGEST_DERIVED = 1000  # llguidance gives up on proving longer patterns disjoint


class ObjectWriter:
    def __init__(self, shape: Shape, solver: Solver) -> None:
        self._shape, self._solver = shape, solver
        self._loosened: set[str] = set()
        self._properties = dict(shape.properties)
        self._patterns: dict[str, Formula] = {}
        self._additional = ALWAYS

    def drafts(self, neighbours: Iterable[str]) -> list[Draft]:
        """`neighbours` are the keys that the schema lists for its other alternatives."""
        shape = self._shape
        offered = sum(value is not NEVER for value in shape.properties.values())
        closed = shape.listing == LISTED and shape.properties.keys() >= set(shape.required) and shape.fewest <= offered
        self._list(shape.required)
        if closed and shape.merged:
            self._list(neighbours)
        names = self._names()
        self._unlisted(names, closed)
        try:
            self._solver.budget.spend(int(shape.fewest > 0 or shape.most < math.inf) * len(self._properties))
            drafts = list(islice(self._counted(self._properties, shape.required), MOST_SHAPES + 1))
            if len(drafts) <= MOST_SHAPES:
                return drafts
        except ExhaustedError:
            pass
        self._loosened |= {"minProperties"} if shape.fewest > len(shape.required) else set()
        self._loosened |= {"maxProperties"} if shape.most < math.inf else set()
        return [self._draft(self._properties, shape.required, 0, math.inf)]

    def _list(self, keys: Iterable[str]) -> None:
        for key in keys:
            try:
                self._properties.setdefault(key, self._solver.intersector.value_at(self._shape, key))
            except ExhaustedError:
                self._properties[key] = ALWAYS
                self._loosened.add("patternProperties")

    def _names(self) -> Regex:
        """Apply `propertyNames` to the listed keys, and return what any other must match."""
        solver = self._solver
        if self._shape.names is ALWAYS:
            return regex.ANY
        try:
            shapes = [shape for shape in solver.look(self._shape.names) if shape.kind == "string"]
            solver.budget.spend(len(shapes) * (8 + len(self._properties)) + sum(len(s.values or ()) for s in shapes))
            self._list(key for shape in shapes for key in shape.values or ())
            for key in self._properties:
                if not any(solver.intersector.holds(shape, key) for shape in shapes):
                    self._properties[key] = NEVER
        except ExhaustedError:
            self._loosened.add("propertyNames")
            return regex.ANY
        options = []
        for shape in shapes:
            self._loosened |= shape.loosened
            if shape.values is None and (parts := scalars.conjuncts(shape, solver.automaton, self._loosened)):
                options.append(regex.both(*parts, scalars.lengths(shape)))
        return regex.either(*options)

    def _unlisted(self, names: Regex, closed: bool) -> None:
        """Give the other keys patterns that do not overlap, as llguidance demands."""
        others = self._shape.others
        patterns = list(dict.fromkeys(pattern for each in others for pattern, _ in each.patterns))
        self._additional = NEVER
        try:
            for matched, keys in self._regions(names, patterns):
                values = [[value for pattern, value in each.patterns if pattern in matched] for each in others]
                found = [value for each, own in zip(others, values, strict=True) for value in own or [each.additional]]
                value = NEVER if closed and not matched else self._solver.intersector.all_of(*found)
                if not matched and names == regex.ANY:
                    self._additional = value
                elif value is not NEVER or names == regex.ANY:
                    self._add_pattern(keys, value, for_listed=bool(matched) and len(others) == 1)
        except ExhaustedError:
            self._loosened |= {"patternProperties"} if patterns else set()
            self._loosened |= {"propertyNames"} if names != regex.ANY else set()
            self._patterns, self._additional = {}, NEVER if closed and not patterns else ALWAYS
            if others and self._additional is ALWAYS:
                options = (others[0].additional, *(value for _, value in others[0].patterns))
                self._additional = Formula("any", options, "patternProperties")

    def _add_pattern(self, keys: Regex, value: Formula, for_listed: bool) -> None:
        """A pattern holds for listed keys too. It must leave them out if its value is not meant for them, or may
        contain itself, which llguidance cannot intersect.
        """
        automaton = self._solver.automaton
        may_nest = value is not ALWAYS and any(each.kind in ("object", "array") for each in self._solver.look(value))
        if may_nest or not for_listed:
            taken = [key for key, own in self._properties.items() if own is not NEVER and automaton.matches(keys, key)]
            keys = regex.both(keys, scalars.other_than(taken))
        plain, exact = automaton.plain(keys)
        if not exact or (self._patterns and not keys.plain and len(plain.text) > _LONGEST_DERIVED):
            raise ExhaustedError
        self._patterns[scalars.anchored(plain)] = value

    def _regions(self, names: Regex, patterns: list[Regex]) -> list[tuple[list[Regex], Regex]]:
        """Each set of patterns that a key can match, with the keys that match just those."""
        is_empty = self._solver.automaton.is_empty
        regions: list[tuple[list[Regex], Regex]] = [] if names == regex.NOTHING else [([], names)]
        for pattern in patterns:
            self._solver.budget.spend(8 * len(regions))
            split = []
            for matched, keys in regions:
                inside, outside = regex.both(keys, pattern), regex.both(keys, regex.complement(pattern))
                if is_empty(inside):
                    split.append((matched, keys))
                    continue
                needless = not matched and is_empty(regex.both(regex.complement(keys), pattern))
                split.append(([*matched, pattern], pattern if needless else inside))
                split += [] if is_empty(outside) else [(matched, outside)]
            if len(regions := split) > _MOST_REGIONS:
                raise ExhaustedError
        return regions

    def _counted(self, properties: dict[str, Formula], required: tuple[str, ...]) -> Iterator[Draft]:
        """Decide for one optional property after another whether it is there, until the counts are certain."""
        fewest, most = self._shape.fewest, self._shape.most
        is_open = any(value is not NEVER for value in (self._additional, *self._patterns.values()))
        pending = [(properties, required)]
        while pending:
            properties, required = pending.pop()
            present = set(required)
            optional = [key for key, value in properties.items() if value is not NEVER and key not in present]
            largest = math.inf if is_open else len(required) + len(optional)
            if len(required) > most or largest < fewest:
                continue
            if fewest <= len(required) and (largest <= most or most > scalars.LARGEST_COUNT):
                yield self._draft(properties, required, 0, math.inf)
            elif not optional or len(required) == most:
                yield self._draft(properties | dict.fromkeys(optional, NEVER), required, fewest, most)
            else:
                self._solver.budget.spend(8 + len(properties))
                pending += [(properties | {optional[0]: NEVER}, required), (properties, (*required, optional[0]))]

    def _draft(self, properties: dict[str, Formula], required: tuple[str, ...], fewest: int, most: float) -> Draft:
        schema = {"type": "object", "properties": properties, "required": list(required)}
        draft = Draft(schema | {"additionalProperties": self._additional}, self._loosened)
        draft.schema |= {"patternProperties": self._patterns} if self._patterns else {}
        draft.schema |= scalars.counts("Properties", fewest, most, draft.loosened)
        draft.needs = [properties[key] for key in required]
        if fewest > len(required):
            draft.needs.append(Formula("any", (self._additional, *self._patterns.values()), "minProperties"))
        return draft
