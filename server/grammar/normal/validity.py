"""The keywords that constrain a value, in any draft, and what each must look like."""

import math
from collections.abc import Callable
from typing import Any

from slotwise.server.grammar.normal.shapes import KINDS

Check = Callable[[Any], bool]


class InvalidSchemaError(ValueError):
    pass


def _is(*types: type) -> Check:
    return lambda value: isinstance(value, types)


def _list_of(check: Check) -> Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _map_of(check: Check) -> Check:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def _number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _type(value: Any) -> bool:
    return value == "integer" or value in KINDS


_schema, _texts = _is(dict, bool), _list_of(_is(str))
_GROUPS: dict[str, Check] = {
    "$ref $dynamicRef $recursiveRef pattern format": _is(str),
    "not if then else contains propertyNames": _schema,
    "additionalItems additionalProperties unevaluatedItems unevaluatedProperties": _schema,
    "allOf anyOf oneOf prefixItems": _list_of(_schema),
    "properties patternProperties dependentSchemas": _map_of(_schema),
    "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties": lambda value: (
        _number(value) and value >= 0 and value % 1 == 0
    ),
    "minimum maximum": _number,
    "exclusiveMinimum exclusiveMaximum": lambda value: _number(value) or isinstance(value, bool),
    "multipleOf": lambda value: _number(value) and value > 0,
    "type": lambda value: _type(value) or _list_of(_type)(value),
    "items": lambda value: _schema(value) or _list_of(_schema)(value),
    "required": lambda value: _texts(value) or isinstance(value, bool),  # draft 3 says it of the property itself
    "dependentRequired": _map_of(_texts),
    "dependencies": _map_of(lambda value: _schema(value) or _texts(value)),
    "uniqueItems": _is(bool),
    "nullable const": _is(object),
    "enum": _is(list),
}
_CHECKS = {keyword: check for keywords, check in _GROUPS.items() for keyword in keywords.split()}


def constraints(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema without its annotations. Some generators write null for a keyword that is not set."""
    found = {key: value for key, value in schema.items() if key in _CHECKS and (value is not None or key == "const")}
    for keyword, value in found.items():
        if not _CHECKS[keyword](value):
            raise InvalidSchemaError(f'the value of "{keyword}" is not valid')
    return found
