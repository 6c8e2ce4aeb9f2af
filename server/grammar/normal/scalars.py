"""Writes the shapes of strings and numbers in the keywords that llguidance enforces."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby
from typing import Any

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.automaton import Automaton
from slotwise.server.grammar.normal.budget import ExhaustedError
from slotwise.server.grammar.normal.formats import FORMATS, format_regex
from slotwise.server.grammar.normal.regex import Regex
from slotwise.server.grammar.normal.shapes import Formula, Shape, fraction

LARGEST_COUNT = 1 << 24  # no reply is long enough to break a greater maximum
_LARGEST_NUMBER = 1 << 53  # llguidance holds bounds as doubles
_SMALLEST_BOUND = 1e-30  # it nests a group for each decimal place
_LARGEST_STEP = 10**6  # in digits: it builds a table of remainders
_FEW_MULTIPLES = 32
_MOST_EXCLUDED = 2000  # characters
_LONGEST_EXCLUDED = 64


@dataclass(slots=True)
class Draft:
    """A schema in normal form, except that formulas stand for its items and properties."""

    schema: dict[str, Any]
    loosened: set[str] = field(default_factory=set)
    needs: list[Formula] = field(default_factory=list)  # it has no value unless each of these has


def counts(name: str, fewest: float, most: float, loosened: set[str]) -> dict[str, int]:
    if fewest > LARGEST_COUNT:
        loosened.add(f"min{name}")
    bounds = {f"min{name}": int(fewest)} if 0 < fewest <= LARGEST_COUNT else {}
    return bounds | ({f"max{name}": int(most)} if most <= LARGEST_COUNT else {})


def listed(shape: Shape) -> list[Draft]:
    values = list(shape.values or ())
    huge = [value for value in values if shape.kind == "number" and abs(value) > _LARGEST_NUMBER]
    if shape.kind == "null" or (shape.kind == "boolean" and len(values) == 2):
        return [Draft({"type": shape.kind})]
    if huge or any(0 < abs(value) < _SMALLEST_BOUND for value in values if shape.kind == "number"):
        return [Draft({"type": "integer" if all(value % 1 == 0 for value in values) else "number"}, {"enum"})]
    return [Draft({"enum": [int(value) if type(value) is float and value % 1 == 0 else value for value in values]})]


def number(shape: Shape, strict: bool) -> list[Draft]:
    """To guarantee a bound that is too far out for llguidance, a strict schema gets a nearer one."""
    step = shape.step
    if step and step != 1 and (multiples := _few_multiples(shape, step)):
        return listed(Shape("number", dict.fromkeys(multiples)))
    draft = Draft({"type": "integer" if step and step.denominator == 1 else "number"})
    if step and step != 1:
        if _is_short(step):
            draft.schema["multipleOf"] = int(step) if step.denominator == 1 else float(step)
        else:
            draft.loosened.add("multipleOf")
    if shape.not_steps:
        draft.loosened.add(shape.negated_by)
    low = "exclusiveMinimum" if shape.low[1] else "minimum"
    high = "maximum" if shape.high[1] else "exclusiveMaximum"
    for keyword, bound, outwards in ((low, shape.low[0], -1), (high, shape.high[0], 1)):
        if 0 < abs(bound) < _SMALLEST_BOUND:
            inwards = bound * outwards < 0
            widened = 0 if inwards else _SMALLEST_BOUND * outwards
            draft.schema["exclusiveMinimum" if outwards < 0 else "exclusiveMaximum"] = widened
            draft.loosened.add(keyword)
        elif abs(bound) < _LARGEST_NUMBER:
            draft.schema[keyword] = bound
        elif abs(bound) < math.inf:
            far = bound * outwards > 0
            if strict or not far:
                draft.schema["minimum" if outwards < 0 else "maximum"] = (_LARGEST_NUMBER - 1) * (
                    1 if bound > 0 else -1
                )
            if not (strict and far):
                draft.loosened.add(keyword)
    if draft.schema["type"] == "number":
        _step_inside_whole_bound(draft.schema, shape.low[0], shape.high[0])
    return [draft]


def _step_inside_whole_bound(schema: dict[str, Any], low: float, high: float) -> None:
    """In a range within (n, n + 1), llguidance allows n itself. The next double inwards leaves out nothing else."""
    if not _SMALLEST_BOUND < high - low < 1:
        return
    if low >= 0 and low % 1 == 0 and schema.pop("exclusiveMinimum", None) is not None:
        schema["minimum"] = math.nextafter(low, high) if low else _SMALLEST_BOUND
    if high <= 0 and high % 1 == 0 and schema.pop("exclusiveMaximum", None) is not None:
        schema["maximum"] = math.nextafter(high, low) if high else -_SMALLEST_BOUND


def _few_multiples(shape: Shape, step: Fraction) -> list[float]:
    """In a narrow range, llguidance may want more decimal places for the bounds than it allows a multiple."""
    low, high = shape.low[0], shape.high[0]
    if shape.not_steps or max(-low, high) >= _LARGEST_NUMBER or fraction(high) - fraction(low) > _FEW_MULTIPLES * step:
        return []
    multiples = (float(count * step) for count in range(fraction(low) // step, fraction(high) // step + 1))
    return list(filter(shape.within, multiples))


def _is_short(step: Fraction) -> bool:
    """Whether llguidance, which multiplies a double by ten until it is whole, arrives at the right digits."""
    if not Fraction(1, 10**9) <= step < _LARGEST_STEP:
        return False
    value, places = float(step), 0
    while value % 1 and places < 9:
        value, places = value * 10, places + 1
    return value == step * 10**places and value % 1 == 0 and value < _LARGEST_STEP


def string(shape: Shape, automaton: Automaton) -> list[Draft]:
    draft = Draft({"type": "string"})
    draft.schema |= counts("Length", shape.fewest, shape.most, draft.loosened)
    parts = conjuncts(shape, automaton, draft.loosened)
    if parts is None:
        return []
    patterns = []
    for part in parts:
        plain, exact = automaton.plain(part)
        if not exact:
            draft.loosened.add(shape.negated_by or "pattern")
        patterns += [{"pattern": anchored(plain)}] if plain != regex.ANY else []
    if patterns:
        draft.schema |= patterns[0] if len(patterns) == 1 else {"allOf": patterns}
    return [draft]


def anchored(expression: Regex) -> str:
    return f"^(?:{expression.text})$"


def lengths(shape: Shape) -> Regex:
    most = int(shape.most) if shape.most <= LARGEST_COUNT else None
    return regex.repeat(regex.CHARACTER, min(shape.fewest, LARGEST_COUNT), most)


def conjuncts(shape: Shape, automaton: Automaton, loosened: set[str]) -> list[Regex] | None:
    """What a string must match, its length apart. None if no string can. A format gives way to the other keywords."""
    whole = regex.both(*shape.patterns)
    try:
        whole = regex.both(whole, other_than(shape.excluded))
    except ExhaustedError:
        loosened.add(shape.negated_by)
    if _clashes(whole, shape, automaton):
        return None
    for name in shape.formats:
        if name in FORMATS and not _clashes(narrower := regex.both(whole, format_regex(name)), shape, automaton):
            whole = narrower
        else:
            loosened.add("format")
    return list(whole.parts) if whole.operator == "both" else [whole]


def _clashes(expression: Regex, shape: Shape, automaton: Automaton) -> bool:
    whole = regex.both(expression, lengths(shape))
    return whole is regex.NOTHING or (not whole.plain and automaton.is_empty(whole))


def other_than(texts: Iterable[str]) -> Regex:
    """A string differs from all of these by ending early, or by leaving them at some character."""
    ordered = sorted(texts)
    if sum(map(len, ordered)) > _MOST_EXCLUDED or any(len(text) > _LONGEST_EXCLUDED for text in ordered):
        raise ExhaustedError
    if not ordered:
        return regex.ANY
    rests = {first: [text[1:] for text in run] for first, run in groupby(filter(None, ordered), lambda text: text[0])}
    leaves = regex.one_of(regex.outside((point, point) for point in map(ord, rests)))
    follows = (regex.sequence(regex.exactly(first), other_than(rest)) for first, rest in rests.items())
    return regex.either(regex.EMPTY if ordered[0] else regex.NOTHING, regex.sequence(leaves, regex.ANY), *follows)
