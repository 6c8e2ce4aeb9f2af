"""Reads the keywords of every draft, from 4 to 2020-12, as formulas."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.budget import Budget, ExhaustedError
from slotwise.server.grammar.normal.pattern_syntax import PatternError
from slotwise.server.grammar.normal.patterns import whole_string
from slotwise.server.grammar.normal.references import References
from slotwise.server.grammar.normal.shapes import (
    ALWAYS,
    KINDS,
    LISTED,
    NEVER,
    OPEN,
    UNLISTED,
    WHOLE,
    Formula,
    Others,
    Shape,
    anything,
    constant,
    fraction,
    of,
)
from slotwise.server.grammar.normal.validity import constraints

Schema = dict[str, Any]

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_COSTLY = {
    *_REFERENCES,
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "dependencies",
    "dependentSchemas",
    "dependentRequired",
}
_COUNTED = {"string": "Length", "array": "Items", "object": "Properties"}


class Reader:
    def __init__(self, root: Schema, budget: Budget) -> None:
        draft = re.search(r"draft-0(\d)", str(root.get("$schema")))
        self._reference_stands_alone = draft is not None
        self._references = References(root, "id" if draft and draft[1] < "6" else "$id")
        self._budget = budget
        self._formulas: dict[int, Formula] = {}
        self._constraints: dict[int, Schema] = {}
        self._patterns: dict[str, tuple[regex.Regex, bool]] = {}
        self.reasons: dict[str, str] = {}  # for a refusal, by keyword

    def formula(self, schema: Schema | bool) -> Formula:
        """A chain of bare references is followed here, since it may be longer than the stack is deep."""
        chain: dict[int, None] = {}
        while isinstance(schema, dict) and id(schema) not in self._formulas and id(schema) not in chain:
            chain[id(schema)] = None
            if self._keywords(schema).keys() != {"$ref"} or (target := self._target(schema, "$ref")) is None:
                break
            schema = target
        if isinstance(schema, bool) or not self._keywords(schema):
            found = NEVER if schema is False else ALWAYS
        else:
            blamed = max(self._keywords(schema), key=lambda keyword: keyword in _COSTLY)
            found = self._formulas.get(id(schema)) or Formula("schema", (schema,), blamed)
        self._formulas.update(dict.fromkeys(chain, found))
        return found

    def parts(self, schema: Schema) -> list[Formula]:
        """The formulas that must all hold, in the order in which they list properties."""
        keywords = self._keywords(schema)
        types = keywords.get("type", KINDS)
        types = [types] if isinstance(types, str) else list(types)
        types += ["null"] if keywords.get("nullable") is True else []
        own = of(*(self._shape(name, keywords) for name in dict.fromkeys(types)))
        parts = [] if "properties" in keywords else [own]
        for keyword in keywords:
            parts += [own] if keyword == "properties" else self._applied(keyword, schema, own)
        return parts

    def _keywords(self, schema: Schema) -> Schema:
        if id(schema) not in self._constraints:
            alone = self._reference_stands_alone and "$ref" in schema
            self._constraints[id(schema)] = constraints({"$ref": schema["$ref"]} if alone else schema)
        return self._constraints[id(schema)]

    def _target(self, schema: Schema, keyword: str) -> Schema | bool | None:
        if (target := self._references.target(schema, keyword)) is None:
            self.reasons[keyword] = f"cannot follow {schema[keyword][:200]}"
        return target

    def _applied(self, keyword: str, schema: Schema, own: Formula) -> Iterator[Formula]:
        keywords = self._keywords(schema)
        value = keywords[keyword]
        match keyword:
            case "$ref" | "$dynamicRef" | "$recursiveRef":
                target = self._target(schema, keyword)
                yield of(*anything(keyword)) if target is None else self.formula(target)
            case "const" | "enum":
                yield of(*map(constant, value if keyword == "enum" else [value]), keyword=keyword)
            case "allOf":
                yield from map(self.formula, value)
            case "anyOf":
                yield Formula("any", tuple(map(self.formula, value)), keyword)
            case "oneOf":
                yield Formula("one", (own, *map(self.formula, value)), keyword)
            case "not":
                yield Formula("not", (self.formula(value),), keyword)
            case "if" if "then" in keywords or "else" in keywords:
                test, then, otherwise = (self.formula(keywords.get(name, True)) for name in ("if", "then", "else"))
                fails = Formula("not", (test,), keyword)
                yield _condition(keyword, (test, then), (fails, otherwise))
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                for key, needs in value.items():
                    listed = isinstance(needs, list)
                    present = of(Shape("object", required=tuple(dict.fromkeys([key, *(needs if listed else ())]))))
                    absent = of(*(WHOLE | {"object": Shape("object", properties={key: NEVER})}).values())
                    yield _condition(keyword, (absent,), (present, ALWAYS if listed else self.formula(needs)))
            case "unevaluatedProperties" | "unevaluatedItems" if self.formula(value) is not ALWAYS:
                shape = self._unevaluated(schema, keyword)
                yield of(*(WHOLE | {shape.kind: shape}).values(), keyword=keyword)

    def _shape(self, name: str, keywords: Schema) -> Shape:
        if name in ("number", "integer"):
            return _number(name, keywords)
        if name not in _COUNTED:
            return WHOLE[name]
        fields = {"string": self._string, "array": self._array, "object": self._object}[name](keywords)
        low, high = keywords.get(f"min{_COUNTED[name]}") or -math.inf, keywords.get(f"max{_COUNTED[name]}", math.inf)
        return Shape(name, low=(low, False), high=(high, True), **fields)

    def _pattern(self, source: str, keyword: str) -> tuple[regex.Regex, bool]:
        if source not in self._patterns:
            self._patterns[source] = regex.ANY, False
            try:
                self._patterns[source] = whole_string(source, self._budget.share())
            except (PatternError, ExhaustedError) as error:
                self.reasons[keyword] = str(error) or "it is too complex"
        return self._patterns[source]

    def _string(self, keywords: Schema) -> Schema:
        fields: Schema = {"formats": (keywords["format"],)} if "format" in keywords else {}
        if "pattern" in keywords:
            pattern, exact = self._pattern(keywords["pattern"], "pattern")
            fields |= {"patterns": (pattern,), "loosened": frozenset(() if exact else ["pattern"])}
        return fields

    def _array(self, keywords: Schema) -> Schema:
        prefix, items = keywords.get("prefixItems", ()), keywords.get("items", True)
        if isinstance(items, list):
            prefix, items = items, keywords.get("additionalItems", True)
        fields: Schema = {"prefix": tuple(map(self.formula, prefix)), "items": self.formula(items)}
        counts = int(keywords.get("minContains", 1)), keywords.get("maxContains", math.inf)
        if "contains" in keywords and counts != (0, math.inf):
            fields["contains"] = ((self.formula(keywords["contains"]), *counts),)
        return fields | {"unique": keywords.get("uniqueItems", False)}

    def _object(self, keywords: Schema) -> Schema:
        properties = {key: self.formula(value) for key, value in keywords.get("properties", {}).items()}
        others, exact = self._others(keywords.get("patternProperties", {}), keywords.get("additionalProperties", True))
        says_more = keywords.keys() & {"additionalProperties", "unevaluatedProperties"}
        required = keywords.get("required", ())
        fields = {
            "properties": properties,
            "required": () if isinstance(required, bool) else tuple(dict.fromkeys(required)),
            "names": self.formula(keywords.get("propertyNames", True)),
            "listing": OPEN if says_more or not exact else LISTED if "properties" in keywords else UNLISTED,
            "loosened": frozenset(() if exact else ["patternProperties"]),
        }
        return fields | {"others": (others,) if others.patterns or others.additional is not ALWAYS else ()}

    def _others(self, patterns: Schema, additional: Schema | bool) -> tuple[Others, bool]:
        """A pattern that matches too much may excuse a key from `additional`, but may not constrain its value."""
        read = [(*self._pattern(source, "patternProperties"), value) for source, value in patterns.items()]
        rules = tuple((pattern, self.formula(value) if exact else ALWAYS) for pattern, exact, value in read)
        return Others(rules, self.formula(additional)), all(exact for _, exact, _ in read)

    def _unevaluated(self, schema: Schema, keyword: str) -> Shape:
        """Applies to what no subschema could evaluate. It is exact if the optional ones evaluate nothing more."""
        is_object, value = keyword == "unevaluatedProperties", self._keywords(schema)[keyword]
        whole = WHOLE["object" if is_object else "array"]
        evaluated: dict[bool, dict[Any, None]] = {True: {}, False: {}}  # by whether the subschema always applies
        try:
            for part, certain in self._in_place(schema):
                found = _evaluated(self._keywords(part), is_object, None if part is schema else keyword)
                self._budget.spend(16 + len(found))
                evaluated[certain] |= dict.fromkeys(found)
        except ExhaustedError:
            return whole.loosen(keyword)
        every = evaluated[True] | evaluated[False]
        if ("all", "") in every:
            return whole if ("all", "") in evaluated[True] else whole.loosen(keyword)
        if ("some", "") in every:
            return whole.loosen(keyword)
        others, exact = self._others({name: True for how, name in every if how == "pattern"}, value)
        if is_object:
            shape = replace(whole, properties={name: ALWAYS for how, name in every if how == "key"}, others=(others,))
        else:
            shape = replace(whole, prefix=(ALWAYS,) * len(every), items=others.additional)
        return shape if exact and len(every) == len(evaluated[True]) else shape.loosen(keyword)

    def _in_place(self, schema: Schema) -> Iterator[tuple[Schema, bool]]:
        """A schema and its subschemas for the same value, each with whether it always applies."""
        pending: list[tuple[Any, bool]] = [(schema, True)]
        seen = set()
        while pending:
            part, certain = pending.pop()
            if part is None:  # a reference that cannot be followed may evaluate anything
                raise ExhaustedError
            if isinstance(part, dict) and (id(part), certain) not in seen:
                seen.add((id(part), certain))
                yield part, certain
                keywords = self._keywords(part)
                always = [self._target(part, name) for name in _REFERENCES if name in keywords]
                maybe = [keywords.get(name, True) for name in ("if", "then", "else") if "if" in keywords]
                maybe += [*keywords.get("anyOf", ()), *keywords.get("oneOf", ())]
                maybe += [*keywords.get("dependentSchemas", {}).values(), *keywords.get("dependencies", {}).values()]
                pending += [(each, certain) for each in (*always, *keywords.get("allOf", ()))]
                pending += [(each, False) for each in maybe]
                self._budget.spend(len(maybe) + len(keywords.get("allOf", ())))


def _evaluated(keywords: Schema, is_object: bool, unevaluated: str | None) -> list[tuple[str, Any]]:
    """What one schema's own keywords evaluate."""
    tupled = isinstance(keywords.get("items"), list)
    rest = "additionalProperties" if is_object else "additionalItems" if tupled else "items"
    if rest in keywords or unevaluated in keywords:
        return [("all", "")]
    if is_object:
        keys, patterns = keywords.get("properties", ()), keywords.get("patternProperties", ())
        return [*(("key", key) for key in keys), *(("pattern", pattern) for pattern in patterns)]
    prefix = keywords["items"] if tupled else keywords.get("prefixItems", ())
    return [("some", "")] if "contains" in keywords else [("index", index) for index in range(len(prefix))]


def _condition(keyword: str, *cases: tuple[Formula, ...]) -> Formula:
    return Formula("condition", tuple(Formula("all", case, keyword) for case in cases), keyword)


def _number(name: str, keywords: Schema) -> Shape:
    low = keywords.get("minimum", -math.inf), keywords.get("exclusiveMinimum") is True
    high = keywords.get("maximum", math.inf), keywords.get("exclusiveMaximum") is not True
    if not isinstance(bound := keywords.get("exclusiveMinimum", False), bool):
        low = max(low, (bound, True))
    if not isinstance(bound := keywords.get("exclusiveMaximum", False), bool):
        high = min(high, (bound, False))
    step = fraction(keywords["multipleOf"]) if "multipleOf" in keywords else None
    return Shape(
        "number", low=low, high=high, step=Fraction(step.numerator if step else 1) if name == "integer" else step
    )
