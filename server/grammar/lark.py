"""Pieces of llguidance's Lark grammars."""

import json
from typing import Any

from slotwise.server.grammar.schemas import enforceable

# One spelling for each separator lets the sampler feed it without asking the model.
SPACED = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# An answer has no template's style to follow, and without the spaces it takes a quarter fewer tokens.
COMPACT = SPACED | {"item_separator": ",", "key_separator": ":"}


def json_rule(schema: dict[str, Any], layout: dict[str, Any] = SPACED) -> str:
    """The body of a rule for JSON under a schema."""
    return normal_json_rule(enforceable(schema), layout)


def normal_json_rule(schema: dict[str, Any], layout: dict[str, Any]) -> str:
    """The same for a schema that is already in normal form."""
    return "%json " + json.dumps({**schema, "x-guidance": layout})


def schema_grammar(schema: dict[str, Any]) -> str:
    """A grammar whose whole text is JSON under a schema."""
    return f"start: {json_rule(schema, COMPACT)}\n"
