"""The values that two shapes have in common."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

from slotwise.server.grammar.normal.automaton import Automaton
from slotwise.server.grammar.normal.budget import Budget, ExhaustedError
from slotwise.server.grammar.normal.shapes import ALWAYS, NEVER, WHOLE, Formula, Shape, anything, fraction, of

_MOST_NEGATIONS = 3  # in a schema that contains itself, they could nest for ever


class Intersector:
    def __init__(self, budget: Budget, automaton: Automaton) -> None:
        self._budget = budget
        self._automaton = automaton
        self._conjunctions: dict[frozenset[Formula], Formula] = {}
        self._negations: dict[tuple[Formula, str], Formula] = {}

    def all_of(self, *formulas: Formula) -> Formula:
        """The same formulas always give the same object, so that schemas that contain themselves come to an end."""
        flat = dict.fromkeys(part for each in formulas for part in (each.parts if each.operator == "all" else [each]))
        if NEVER in flat or len(flat) < 2:
            return NEVER if NEVER in flat else next(iter(flat), ALWAYS)
        self._budget.spend(len(flat))
        conjunction = Formula("all", tuple(flat), "allOf", max(part.negations for part in flat))
        return self._conjunctions.setdefault(frozenset(flat), conjunction)

    def negated(self, formula: Formula, keyword: str) -> Formula:
        if formula is NEVER or formula.operator == "not":
            return ALWAYS if formula is NEVER else formula.parts[0]
        negation = Formula("not", (formula,), keyword, formula.negations + 1)
        if negation.negations > _MOST_NEGATIONS:
            return self._negations.setdefault((ALWAYS, keyword), of(*anything(keyword)))
        return self._negations.setdefault((formula, keyword), negation)

    def meet(self, a: Shape, b: Shape) -> Shape | None:
        """None if they plainly have none. It does not look into items and properties."""
        if a is WHOLE[a.kind] or b is WHOLE[a.kind]:
            return b if a is WHOLE[a.kind] else a
        if a.values is not None or b.values is not None:
            return self._filtered(a, b) if a.values is not None else self._filtered(b, a)
        self._budget.spend(8 + _size(a) + _size(b))
        length = max(len(a.prefix), len(b.prefix))
        keys = a.properties | b.properties
        shape = Shape(
            a.kind,
            low=max(a.low, b.low),
            high=min(a.high, b.high),
            step=_common_multiple(a.step, b.step) if a.step and b.step else a.step or b.step,
            not_steps=a.not_steps + b.not_steps,
            patterns=tuple(dict.fromkeys(a.patterns + b.patterns)),
            excluded=a.excluded | b.excluded,
            formats=tuple(dict.fromkeys(a.formats + b.formats)),
            prefix=tuple(self.all_of(a.item(index), b.item(index)) for index in range(length)),
            items=self.all_of(a.items, b.items),
            contains=a.contains + b.contains,
            unique=a.unique or b.unique,
            properties={key: self.all_of(self.value_at(a, key), self.value_at(b, key)) for key in keys},
            required=tuple(dict.fromkeys(a.required + b.required)),
            others=a.others + b.others,
            names=self.all_of(a.names, b.names),
            listing=max(a.listing, b.listing),
            merged=a.merged or b.merged or bool(a.properties and (b.properties or b.required)),
            narrowed=a.narrowed or b.narrowed,
            negated_by=a.negated_by or b.negated_by,
            loosened=a.loosened | b.loosened,
        )
        return None if is_void(shape) else shape

    def value_at(self, shape: Shape, key: str) -> Formula:
        if key in shape.properties:
            return shape.properties[key]
        found = []
        for others in shape.others:
            self._budget.spend(1)
            matched = [value for pattern, value in others.patterns if self._automaton.matches(pattern, key)]
            found += matched or [others.additional]
        return self.all_of(*found)

    def with_patterns_applied(self, shape: Shape) -> Shape:
        """A schema's `patternProperties` hold for the properties that it lists, too."""
        patterns = [rule for others in shape.others for rule in others.patterns if rule[1] is not ALWAYS]
        if not (patterns and shape.properties):
            return shape
        try:
            properties = {
                key: self.all_of(own, *(value for pattern, value in patterns if self._automaton.matches(pattern, key)))
                for key, own in shape.properties.items()
            }
        except ExhaustedError:
            return shape.loosen("patternProperties")
        return replace(shape, properties=properties)

    def holds(self, shape: Shape, value: Any) -> bool:
        """For a scalar. A format does not count against a value that the schema itself names."""
        if shape.values is not None:
            return value in shape.values
        if shape.kind == "string":
            matches = (self._automaton.matches(pattern, value) for pattern in shape.patterns)
            return shape.within(len(value)) and value not in shape.excluded and all(matches)
        if shape.step and (value % 1 if shape.step == 1 else fraction(value) % shape.step):
            return False
        return shape.within(value) and all(fraction(value) % step for step in shape.not_steps)

    def _filtered(self, listed: Shape, other: Shape) -> Shape | None:
        assert listed.values is not None
        if other.values is not None and len(other.values) < len(listed.values):
            return self._filtered(other, listed)
        self._budget.spend(1 + len(listed.values) * (1 + len(other.not_steps)))
        loosened = listed.loosened | other.loosened
        try:
            values = {value: None for value in listed.values if self.holds(other, value)}
        except ExhaustedError:
            other, loosened = replace(other, patterns=()), loosened | {"pattern"}
            values = {value: None for value in listed.values if self.holds(other, value)}
        return Shape(listed.kind, values, loosened=loosened) if values else None


def is_void(shape: Shape) -> bool:
    (low, low_excluded), (high, high_included) = shape.low, shape.high
    if step := shape.step:
        if any(step % other == 0 for other in shape.not_steps):
            return True
        if -math.inf < low and high < math.inf:
            first = (fraction(low) // step + 1 if low_excluded else math.ceil(fraction(low) / step)) * step
            return (first, True) > (fraction(high), high_included)
    if low > high or (low == high and (low_excluded or not high_included)):
        return True
    return shape.kind == "object" and len(shape.required) > high


def _size(shape: Shape) -> int:
    parts = (shape.properties, shape.required, shape.prefix, shape.others, shape.patterns, shape.excluded)
    return sum(map(len, (*parts, shape.contains, shape.formats, shape.not_steps)))


def _common_multiple(a: Fraction, b: Fraction) -> Fraction:
    if (a.numerator * b.numerator).bit_length() > 4096:
        raise ExhaustedError
    return Fraction(math.lcm(a.numerator, b.numerator), math.gcd(a.denominator, b.denominator))
