"""The schemas that pydantic and zod write for their common types."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import random
import re
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from pydantic import Field

from slotwise.server.errors import RequestError
from slotwise.server.grammar.schemas import enforceable
from tests.server.schemas.calls import CODER, GEMMA, LFM, QWEN, Forced


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friends: "list[Dog]" = []


ID = "123e4567-e89b-42d3-a456-426614174000"
PYDANTIC = {  # each type with a value that it takes
    "Path": (Path, "/a b/c"),
    "UUID": (uuid.UUID, ID),
    "UUID4": (pydantic.UUID4, ID),
    "Base64Str": (pydantic.Base64Str, "aGk="),
    "bytes": (bytes, "a"),
    "SecretStr": (pydantic.SecretStr, "a"),
    "HttpUrl": (pydantic.HttpUrl, "https://example.com/a?b=c"),
    "IPv4Address": (ipaddress.IPv4Address, "192.0.2.1"),
    "IPv6Address": (ipaddress.IPv6Address, "::ffff:192.0.2.1"),
    "IPvAnyNetwork": (pydantic.IPvAnyNetwork, "192.0.2.0/24"),
    "date": (datetime.date, "2024-02-29"),
    "datetime": (datetime.datetime, "2024-02-29T12:30:00Z"),
    "time": (datetime.time, "12:30:00Z"),
    "timedelta": (datetime.timedelta, "P1DT2H"),
    "Decimal": (decimal.Decimal, "-1.50"),
    "condecimal": (pydantic.condecimal(max_digits=5, decimal_places=2), "123.45"),
    "Fraction": (fractions.Fraction, "1/3"),
    "complex": (complex, "1+2j"),
    "Pattern": (re.Pattern, "a+"),
    "Json": (pydantic.Json[list[int]], "[1]"),
    "ByteSize": (pydantic.ByteSize, "1 KiB"),
    "constr": (Annotated[str, Field(pattern=r"^\p{L}+$", max_length=9)], "Zürich"),
    "optional constr": (Annotated[str, Field(min_length=10)] | None, None),
    "int64": (Annotated[int, Field(ge=-(2**63), lt=2**63)], 2**62),
    "confloat": (Annotated[float, Field(gt=0, le=1, multiple_of=0.01)], 0.07),
    "Enum": (enum.Enum("Colour", {"red": "r", "green": 2}), 2),
    "set": (set[str], ["b", "a"]),
    "set of literals": (frozenset[Literal["a", "b", "c"]], ["c", "a"]),
    "tuple": (tuple[int, str], [1, "a"]),
    "dict": (dict[str, Any], {"a: b": [1]}),
    "dict by literal": (dict[Literal["a", "b"], int], {"b": 1}),
    "dict by pattern": (dict[Annotated[str, Field(pattern="^x")], int], {"x1": 1}),
    "dict by UUID": (dict[uuid.UUID, int], {ID: 1}),
    "union": (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "friends": [{"kind": "dog"}]}),
}
CASES = {
    f"zod {name}": case for name, case in json.loads((Path(__file__).parent / "recorded/zod.json").read_text()).items()
}
for name, (annotation, value) in PYDANTIC.items():
    model = pydantic.create_model("Arguments", value=(annotation, ...))
    model.model_validate_json(json.dumps({"value": value}))
    CASES[f"pydantic {name}"] = model.model_json_schema(), {"value": value}
LOOSENED = {"pydantic set": "uniqueItems"}


@pytest.mark.parametrize("name", CASES)
def test_a_common_type_is_taken_and_enforced_in_every_style(shipped, name):
    schema, arguments = CASES[name]
    if name in LOOSENED:
        with pytest.raises(RequestError, match=LOOSENED[name]):
            enforceable(schema)
    else:
        assert enforceable(schema)
    is_checked = name not in LOOSENED and r"\\p{" not in json.dumps(schema)  # which Python's re cannot read
    for style in (QWEN, CODER, GEMMA, LFM):
        forced = Forced(shipped(style), schema)
        assert forced.allows(arguments), style
        if is_checked and (call := forced.wander(random.Random(0), longest=200)) is not None:
            jsonschema.Draft202012Validator(schema).validate(call)
