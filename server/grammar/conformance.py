"""Tests a value against a schema in normal form, for a reader that must tell a string from the value that it spells."""

import math
from typing import Any

from slotwise.server.grammar.arguments import Schema, patterns_of, variants
from slotwise.server.grammar.normal.automaton import Automaton
from slotwise.server.grammar.normal.budget import Budget, ExhaustedError
from slotwise.server.grammar.normal.pattern_syntax import PatternError
from slotwise.server.grammar.normal.patterns import whole_string
from slotwise.server.grammar.normal.regex import Regex
from slotwise.server.grammar.normal.shapes import fraction, kind_of

_STEPS = 20_000  # replies are read on the event loop
_COUNTED = {"string": "Length", "array": "Items", "object": "Properties"}


class Conformance:
    """For one call. Once its steps are spent, everything is taken to conform."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._budget = Budget(_STEPS)
        self._automaton = Automaton(self._budget)
        self._patterns: dict[str, Regex] = {}

    def of_property(self, value: Any, key: str, shape: Schema) -> bool:
        try:
            return self._conforms(value, self.schema_at(shape, key))
        except (ExhaustedError, PatternError, RecursionError):
            return True

    def schema_at(self, shape: Schema, key: str) -> Any:
        if key in shape.get("properties", ()):
            return shape["properties"][key]
        patterns = shape.get("patternProperties", {})
        matched = (value for pattern, value in patterns.items() if self._matches(pattern, key))
        return next(matched, shape.get("additionalProperties", True))

    def _matches(self, pattern: str, text: str) -> bool:
        if pattern not in self._patterns:
            self._patterns[pattern] = whole_string(pattern, self._budget)[0]
        return self._automaton.matches(self._patterns[pattern], text)

    def _conforms(self, value: Any, schema: Schema | bool) -> bool:
        options = variants(schema, self._root)
        self._budget.spend(len(options))
        return any(kind == kind_of(value) and self._fits(value, kind, option) for kind, option in options)

    def _fits(self, value: Any, kind: str, schema: Schema) -> bool:
        if "enum" in schema:
            self._budget.spend(len(schema["enum"]) // 64)
            return value in schema["enum"]
        if kind == "number":
            step = schema.get("multipleOf", schema["type"] == "integer" and 1)
            return (
                schema.get("minimum", -math.inf) <= value <= schema.get("maximum", math.inf)
                and schema.get("exclusiveMinimum", -math.inf) < value < schema.get("exclusiveMaximum", math.inf)
                and not (step and fraction(value) % fraction(step))
            )
        if kind not in _COUNTED:
            return True
        if not schema.get(f"min{_COUNTED[kind]}", 0) <= len(value) <= schema.get(f"max{_COUNTED[kind]}", math.inf):
            return False
        if kind == "string":
            return all(self._matches(pattern, value) for pattern in patterns_of(schema))
        if kind == "array":
            prefix, rest = schema.get("prefixItems", []), schema.get("items", True)
            return all(self._conforms(item, prefix[at] if at < len(prefix) else rest) for at, item in enumerate(value))
        return all(key in value for key in schema.get("required", ())) and all(
            self._conforms(item, self.schema_at(schema, key)) for key, item in value.items()
        )
