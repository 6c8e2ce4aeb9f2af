"""Structured output. The servers spell the same JSON with different numbers of tokens, so the speed is in replies."""

import json
import time
from collections.abc import Awaitable, Callable
from random import Random

import jsonschema

from benchmarks import prose
from benchmarks.contestant import Contestant, Json
from benchmarks.workloads import Result, Workload, user

REPLIES = 6


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


CHOICES = record(
    sentiment={"enum": ["positive", "negative", "neutral"]},
    category={"enum": ["history", "science", "travel", "business", "other"]},
    priority={"enum": ["low", "medium", "high"]},
    is_question={"type": "boolean"},
    needs_review={"type": "boolean"},
    mentions_people={"type": "boolean"},
)
# Bounded, because a small model may otherwise never close a string.
STRINGS = record(title={"type": "string", "maxLength": 60}, summary={"type": "string", "maxLength": 200})


def replies(schema: Json, instruction: str) -> Callable[[Contestant, Random], Awaitable[Result]]:
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}

    async def run(server: Contestant, rng: Random) -> Result:
        answers = []
        for _ in range(REPLIES):
            messages = [user(f"{instruction} Answer in JSON.\n\n{prose.question(rng)}")]
            answers.append(await server.chat(messages, response_format=response_format, seed=rng.getrandbits(30)))
        seconds = time.perf_counter() - answers[0].started
        values = [json.loads(answer.text) for answer in answers]
        for value in values:
            jsonschema.validate(value, schema)
        characters = sum(len(json.dumps(value)) for value in values)
        return Result(REPLIES / seconds, f"{sum(a.tokens for a in answers)} tokens for {characters} characters of JSON")

    return run


WORKLOADS = [
    Workload(
        "schema",
        "Six replies in turn under six enum and boolean fields",
        replies(CHOICES, "Classify this text."),
        unit="replies/s",
        tuned_flags="--spec-type ngram-simple",
    ),
    Workload(
        "strings",
        "Six replies in turn under two free strings",
        replies(STRINGS, "Give this text a title and a summary."),
        unit="replies/s",
    ),
]
