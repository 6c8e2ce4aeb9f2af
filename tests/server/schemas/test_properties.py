"""Random schemas over all keywords. SEEDS=0:20000 in the environment runs more of them."""

import itertools
import json
import os
import random

import jsonschema
import pytest

from slotwise.server.errors import RequestError
from slotwise.server.grammar.schemas import tool_schema
from tests.server.schemas.calls import STYLES, Forced
from tests.server.schemas.random_schemas import KEYS, Maker, value

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:180").split(":")))


def orders(item):
    """A value with its keys in every order: the JSON style takes only one."""
    if isinstance(item, dict):
        for keys in itertools.permutations(item):
            yield from (dict(zip(keys, items, strict=True)) for items in orders([item[key] for key in keys]))
    elif isinstance(item, list):
        yield from map(list, itertools.product(*map(orders, item)))
    else:
        yield item


def refusal(schema):
    try:
        tool_schema("f", schema, strict=True)
    except RequestError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("style", STYLES)
def test_no_schema_is_refused_no_valid_value_is_lost_and_what_is_kept_holds(shipped, style):
    seeds, values, calls = SEEDS[STYLES.index(style) :: len(STYLES)], 0, 0
    for seed in seeds:
        rng = random.Random(seed)
        schema = Maker(rng).tool()
        validator, problem = jsonschema.validators.validator_for(schema)(schema), refusal(schema)
        forced = Forced(shipped(style), schema)
        for _ in range(20):
            some = {key: value(rng, 1) for key in KEYS if rng.random() < 0.5}
            for arguments in filter(validator.is_valid, (some, {"a": value(rng)})):
                assert "rules out" not in problem and any(map(forced.allows, orders(arguments))), (seed, arguments)
                values += 1
        if problem:
            assert "tool 'f'" in problem and '"' in problem
            forced.wander(rng)  # which fails at a dead end
            continue
        if tool_schema("f", schema, strict=True) != tool_schema("f", schema, strict=False):
            forced = Forced(shipped(style), schema, strict=True)
        for _ in range(3):
            # Python's `$`, unlike a schema's, also matches before a final line break.
            if (arguments := forced.wander(rng)) is not None and '\\n"' not in json.dumps(arguments):
                assert validator.is_valid(arguments), (seed, arguments)
                calls += 1
    assert values > 3 * len(seeds) and calls > len(seeds)
