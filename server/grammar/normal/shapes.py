"""What a schema means: a formula over shapes, each of which is a set of values of one kind."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from slotwise.server.grammar.normal.regex import Regex

KINDS = ("string", "number", "boolean", "null", "object", "array")
_PYTHON_KINDS = {str: "string", int: "number", float: "number", bool: "boolean", dict: "object", list: "array"}

# An object that lists properties gets no others, unless its schema says something about them.
UNLISTED, LISTED, OPEN = range(3)


def kind_of(value: object) -> str:
    return _PYTHON_KINDS.get(type(value), "null")


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    """`parts` are formulas, except that "shapes" has shapes and "schema" has one schema that is yet to be read."""

    operator: str  # also "all", "any", "one", "not", and "condition", whose properties do not count as listed
    parts: tuple[Any, ...]
    keyword: str = ""  # to blame if it must be loosened
    negations: int = 0  # how deeply they nest in it, counting those that came from complements


ALWAYS, NEVER = Formula("all", ()), Formula("any", ())


@dataclass(frozen=True, slots=True)
class Others:
    """One schema's word on the properties that a shape does not list."""

    patterns: tuple[tuple[Regex, Formula], ...]
    additional: Formula


@dataclass(frozen=True, slots=True)
class Shape:
    kind: str
    values: dict[Any, None] | None = None  # all that a scalar may be, in order; it then has no other constraint
    # Bounds on a number, or on a length or count. As tuples, a greater `low` and a lesser `high` are tighter.
    low: tuple[float, bool] = (-math.inf, False)  # and whether it is excluded
    high: tuple[float, bool] = (math.inf, True)  # and whether it is included
    step: Fraction | None = None  # an integer is a multiple of 1
    not_steps: tuple[Fraction, ...] = ()
    patterns: tuple[Regex, ...] = ()
    excluded: frozenset[str] = frozenset()
    formats: tuple[str, ...] = ()
    prefix: tuple[Formula, ...] = ()
    items: Formula = ALWAYS
    contains: tuple[tuple[Formula, int, float], ...] = ()  # with the fewest and most matches
    unique: bool = False
    properties: dict[str, Formula] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    others: tuple[Others, ...] = ()
    names: Formula = ALWAYS
    listing: int = UNLISTED
    merged: bool = False  # of several schemas
    narrowed: bool = False  # it lacks values with unlisted properties, so its complement would have too many
    negated_by: str = ""  # the keyword, if some constraint comes from a complement
    loosened: frozenset[str] = frozenset()  # the keywords for which it has more values than it should

    @property
    def fewest(self) -> int:
        return int(max(self.low[0], 0))

    @property
    def most(self) -> float:
        return self.high[0]

    def within(self, number: float) -> bool:
        return self.low <= (number, False) and (number, True) <= self.high

    def item(self, index: int) -> Formula:
        return self.prefix[index] if index < len(self.prefix) else self.items

    def loosen(self, *keywords: str) -> "Shape":
        return replace(self, loosened=self.loosened.union(keywords))


WHOLE = {kind: Shape(kind) for kind in KINDS} | {
    "boolean": Shape("boolean", {True: None, False: None}),
    "null": Shape("null", {None: None}),
}


def of(*shapes: Shape, keyword: str = "type") -> Formula:
    return Formula("shapes", shapes, keyword)


def anything(keyword: str) -> list[Shape]:
    """What stands for a keyword that cannot be enforced at all."""
    return [shape.loosen(keyword) for shape in WHOLE.values()]


def fraction(number: float) -> Fraction:
    """A number as it was written, so that 0.1 is a tenth."""
    return Fraction(repr(number))


def constant(value: Any) -> Shape:
    if isinstance(value, dict):
        properties = {key: of(constant(item)) for key, item in value.items()}
        return Shape("object", properties=properties, required=tuple(value), others=(Others((), NEVER),))
    if isinstance(value, list):
        prefix = tuple(of(constant(item)) for item in value)
        return Shape("array", prefix=prefix, low=(len(value), False), high=(len(value), True))
    return Shape(kind_of(value), {value: None})
