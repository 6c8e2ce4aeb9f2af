"""Works a formula out to a list of shapes. A value satisfies it by having any one of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from slotwise.server.grammar.normal.automaton import Automaton
from slotwise.server.grammar.normal.budget import Budget, ExhaustedError
from slotwise.server.grammar.normal.complement import complement
from slotwise.server.grammar.normal.intersection import Intersector, is_void
from slotwise.server.grammar.normal.keywords import Reader
from slotwise.server.grammar.normal.shapes import KINDS, LISTED, NEVER, UNLISTED, WHOLE, Formula, Shape, anything

MOST_SHAPES = 64  # that an intersection may multiply out to: the parser follows them all at once
_DEEPEST = 130  # formulas within formulas, for one value
_DEEPEST_LOOK = 3  # levels of properties that are searched for a contradiction

Shapes = list[Shape]


class _UnfinishedError(Exception):
    """A look ahead has come back to a formula that is still being worked out."""


class Solver:
    def __init__(self, root: dict[str, Any], budget: Budget) -> None:
        self.budget = budget
        self.automaton = Automaton(budget)
        self.reader = Reader(root, budget)
        self.intersector = Intersector(budget, self.automaton)
        self._known: dict[Formula, Shapes] = {}
        self._open: set[Formula] = set()
        self._looking = 0

    def shapes(self, formula: Formula) -> Shapes:
        if formula not in self._known:
            if formula in self._open or len(self._open) > _DEEPEST:
                if self._looking:
                    raise _UnfinishedError
                return anything(formula.keyword)
            self._open.add(formula)
            try:
                self._known[formula] = self._solve(formula)
            except ExhaustedError:
                self._known[formula] = anything(formula.keyword)
            finally:
                self._open.remove(formula)
        return self._known[formula]

    def look(self, formula: Formula) -> Shapes:
        """The shapes of an item or property, or all shapes if they cannot be had now."""
        self._looking += 1
        try:
            self.budget.spend(4)
            return self.shapes(formula) if self._looking <= _DEEPEST_LOOK else list(WHOLE.values())
        except _UnfinishedError:
            return list(WHOLE.values())
        finally:
            self._looking -= 1

    def _solve(self, formula: Formula) -> Shapes:
        operator, parts, keyword = formula.operator, formula.parts, formula.keyword
        if operator == "shapes":
            return self._union(self.intersector.with_patterns_applied(part) for part in parts if not is_void(part))
        if operator == "schema":
            parts = tuple(self.reader.parts(parts[0]))
        solved = []
        for part in parts:
            solved.append(self.shapes(part))
            self.budget.spend(max(len(solved[-1]) - 2 * len(KINDS), 0))
        match operator:
            case "any":
                return self._union(shape for shapes in solved for shape in shapes)
            case "condition":
                found = (shape for shapes in solved for shape in shapes)
                return self._union(replace(s, listing=UNLISTED) if s.listing == LISTED else s for s in found)
            case "not":
                return self._complement(solved[0], keyword)
            case "one":
                return self._exactly_one(solved[0], solved[1:])
        blamed = ["allOf" if part.operator == "schema" else part.keyword for part in parts]
        return self._intersection(list(zip(solved, blamed, strict=True)))

    def _union(self, shapes: Iterable[Shape]) -> Shapes:
        found = []
        for kind, group in _by_kind({id(shape): shape for shape in shapes}.values()).items():
            if WHOLE[kind] in group:
                found.append(WHOLE[kind])
                continue
            listed = [shape for shape in group if shape.values is not None and not shape.loosened]
            if len(listed) > 1:
                self.budget.spend(sum(len(shape.values or ()) for shape in listed) // 4)
                listed = [Shape(kind, {value: None for shape in listed for value in shape.values or ()})]
            found += listed + [shape for shape in group if shape.values is None or shape.loosened]
        return found

    def _intersection(self, parts: list[tuple[Shapes, str]]) -> Shapes:
        """Parts without choices go first, and in pairs, so that nothing is copied often. A choice may be let go."""
        simple = [part for part in parts if len(_by_kind(part[0])) == len(part[0])]
        while len(simple) > 1:
            pairs = zip(simple[::2], simple[1::2], strict=False)
            simple = [(self._product(a[0], *b), a[1]) for a, b in pairs] + simple[len(simple) // 2 * 2 :]
        result = simple[0][0] if simple else list(WHOLE.values())
        for shapes, keyword in parts:
            if len(_by_kind(shapes)) < len(shapes):
                self.budget.spend(max(len(result) - 2 * MOST_SHAPES, 0))
                result = self._product(result, shapes, keyword)
        return result

    def _product(self, ours: Shapes, theirs: Shapes, keyword: str) -> Shapes:
        found, by_kind = [], _by_kind(theirs)
        for kind, group in _by_kind(ours).items():
            others, met = by_kind.get(kind, []), []
            try:
                for shape in group:
                    met += [both for other in others if (both := self._meet(shape, other))]
                    if len(met) > max(MOST_SHAPES, len(group), len(others)):
                        raise ExhaustedError
            except ExhaustedError:
                met = [shape if keyword in shape.loosened else shape.loosen(keyword) for shape in group]
            found += met
        return self._union(found)

    def _meet(self, a: Shape, b: Shape) -> Shape | None:
        shape = self.intersector.meet(a, b)
        if shape is None or shape is a or shape is b:
            return shape
        needed = [self.intersector.value_at(shape, key) for key in shape.required] + list(shape.prefix[: shape.fewest])
        if NEVER in needed or any(not self.look(value) for value in needed if value.operator == "all" and value.parts):
            return None
        return shape

    def _complement(self, shapes: Shapes, keyword: str) -> Shapes:
        parts, negated = [], partial(self.intersector.negated, keyword=keyword)
        for shape in shapes:
            sizes = map(len, (shape.properties, shape.required, shape.values or (), shape.patterns, shape.excluded))
            self.budget.spend(8 + 4 * sum(sizes) + len(shape.prefix) ** 2)
            rest = [whole for whole in WHOLE.values() if whole.kind != shape.kind]
            parts.append((rest + complement(shape, keyword, negated), keyword))
        return self._intersection(parts)

    def _exactly_one(self, context: Shapes, branches: list[Shapes]) -> Shapes:
        """Each branch, less the others that it overlaps where the schema's own keywords hold."""
        found = []
        kinds = [_by_kind(branch) for branch in branches]
        for own in context:
            groups = [group for by_kind in kinds if (group := by_kind.get(own.kind))]
            try:
                if len(groups) > 1 and not self._told_apart(own, groups):
                    groups = self._separated(own, groups)
                found += [shape for group in groups for shape in group]
            except ExhaustedError:
                found += [shape.loosen("oneOf") for group in groups for shape in group]
        return self._union(found)

    def _told_apart(self, own: Shape, groups: list[Shapes]) -> bool:
        """By their values or those of one property. This spares a long list the comparison of every pair."""

        def distinct(branches: Sequence[Shapes]) -> bool:
            if any(shape.values is None for shapes in branches for shape in shapes):
                return False
            sets = [{(shape.kind, value) for shape in shapes for value in shape.values or ()} for shapes in branches]
            self.budget.spend(sum(map(len, sets)))
            return len(set().union(*sets)) == sum(map(len, sets))

        def values(key: str, group: Shapes) -> Shapes:
            if key not in own.required and not all(key in shape.required for shape in group):
                return [WHOLE["string"]]
            return [value for shape in group for value in self.look(self.intersector.value_at(shape, key))]

        keys = (*own.required, *groups[0][0].required)[:MOST_SHAPES]
        return distinct(groups) or any(distinct([values(key, group) for group in groups]) for key in keys)

    def _separated(self, own: Shape, groups: list[Shapes]) -> list[Shapes]:
        if 8 * sum(map(len, groups)) ** 2 > self.budget.left:
            raise ExhaustedError
        separated = []
        for group in groups:
            for shape in group:
                if not (placed := self._meet(own, shape)):
                    continue
                parts = [([shape], "oneOf")]
                for rival in (rival for other in groups if other is not group for rival in other):
                    if self._meet(placed, rival):
                        parts.append((self._avoiding(placed, rival), "oneOf"))
                separated.append(self._intersection(parts))
        return separated

    def _avoiding(self, shape: Shape, rival: Shape) -> Shapes:
        """An object that will get only its listed properties avoids a rival that needs another."""
        if shape.listing == LISTED:
            for key in rival.required:
                if key not in shape.properties and key not in shape.required:
                    return [Shape("object", properties={key: NEVER}, narrowed=True)]
        return self._complement([rival], "oneOf")


def _by_kind(shapes: Iterable[Shape]) -> dict[str, Shapes]:
    groups = defaultdict(list)
    for shape in shapes:
        groups[shape.kind].append(shape)
    return groups
