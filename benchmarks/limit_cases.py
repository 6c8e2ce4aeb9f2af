"""Costly requests for benchmarks.limits: every field of every route made large, and the costly combinations."""

import base64
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from PIL import Image

from benchmarks.contestant import Json
from benchmarks.prose import document

CHAT, TEXT, NATIVE, DECIDE = "/v1/chat/completions", "/v1/completions", "/completion", "/v1/systemone"
HELLO = [{"role": "user", "content": "Hello"}]
YES_OR_NO = {"type": "noul", "instructions": "Is it good?"}
ENDLESS = {"max_tokens": 2000, "ignore_eos": True}
# Just inside a body's limits.
_LONGEST_TEXT, _MOST_VALUES, _MOST_OBJECTS, _MOST_KEYS = 60_000_000, 1_900_000, 45_000, 399_000

_ROUTES_BY_FIELD = {
    "messages": (
        CHAT,
        f"{CHAT}/input_tokens",
        "/apply-template",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/api/chat",
    ),
    "prompt": (TEXT, NATIVE, "/api/generate", "/api/embeddings"),
    "input": ("/v1/responses", "/v1/responses/input_tokens", "/v1/embeddings", "/embeddings", "/api/embed"),
}
# A small, valid body for each route that takes one.
PLAIN: dict[str, Json] = {
    **{
        path: {name: HELLO if name == "messages" else "Hello"}
        for name, paths in _ROUTES_BY_FIELD.items()
        for path in paths
    },
    f"{CHAT}/control": {"id": "a", "action": "reasoning_end"},
    DECIDE: {"state": "Hello", "questions": {"q": YES_OR_NO}},
    "/v1/decisions": {"input": "Hello", "questions": [YES_OR_NO | {"type": "predicate", "name": "q"}]},
    "/v1/rerank": {"query": "Hello", "documents": ["Hello"]},
    "/v2/rerank": {"query": "Hello", "documents": ["Hello"]},
    "/infill": {"input_prefix": "a", "input_suffix": "b"},
}


@dataclass(frozen=True)
class Case:
    name: str
    path: str
    body: Callable[[int], Json]  # of a given size
    usual: int
    limit: int
    copies: int = 1  # sent at once
    model: str = "chat"


def every_field(openapi: Json) -> Iterator[Case]:
    """Each type that each field takes, once for all the routes that share the field."""
    schemas, seen = openapi["components"]["schemas"], set()

    def resolved(schema: Json) -> Json:
        return dict(schemas[schema["$ref"].rpartition("/")[2]]) if "$ref" in schema else schema

    for path, methods in openapi["paths"].items():
        body = methods.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json")
        for name, field in resolved(body["schema"]).get("properties", {}).items() if body else ():
            for kind in map(resolved, field.get("anyOf", [field])):
                for label, make, usual, limit in _large_values(kind, resolved):
                    if (key := (name, label, str(field), name in PLAIN.get(path, ()) and path)) not in seen:
                        seen.add(key)
                        model = "rerank" if "rerank" in path else "chat"
                        yield Case(f"{path} {name}: {label}", path, _with(path, name, make), usual, limit, 1, model)


def _with(path: str, name: str, make: Callable[[int], Any]) -> Callable[[int], Json]:
    return lambda size: {"model": "any", "max_tokens": 8, **PLAIN.get(path, {}), name: make(size)}


def _large_values(schema: Json, resolved: Callable[[Json], Json]) -> Iterator[tuple[str, Any, int, int]]:
    kind = schema.get("type", "any")
    if kind in ("string", "any") and "enum" not in schema and "const" not in schema:
        yield "long text", _words, 200, schema.get("maxLength", _LONGEST_TEXT)
    if kind in ("integer", "number"):
        yield "large number", int, 4, int(schema.get("maximum", 2**31 - 1))
    if kind in ("object", "any"):
        yield (
            "many keys",
            lambda size: {str(key): 1 for key in range(size)},
            10,
            schema.get("maxProperties", _MOST_KEYS),
        )
    if kind == "array":
        items = schema.get("items", {})
        for item in map(resolved, items.get("anyOf", [items])):
            sample = _sample(item, resolved)
            most = schema.get("maxItems", _MOST_OBJECTS if isinstance(sample, dict) else _MOST_VALUES // 3)
            yield f"many of {item.get('type', 'any')}", lambda size, one=sample: [one] * size, 10, most


def _sample(schema: Json, resolved: Callable[[Json], Json]) -> Any:
    schema = resolved(schema.get("anyOf", [schema])[0])
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        return {name: _sample(fields[name], resolved) for name in schema.get("required", ())}
    if schema.get("type") == "array":
        return [_sample(item, resolved) for item in schema.get("prefixItems", [schema.get("items", {})])]
    return {"integer": 1, "number": 1, "boolean": True}.get(schema.get("type", ""), "a")


def _words(characters: int) -> str:
    page = document(Random(0), 400)
    return (page * (characters // len(page) + 1))[:characters]


def _chat(**fields: Any) -> Json:
    return {"messages": HELLO, "max_tokens": 8} | fields


def _tools(count: int, parameters: Json) -> Json:
    functions = [{"name": f"t{number}", "parameters": parameters | {"title": str(number)}} for number in range(count)]
    return _chat(tools=[{"type": "function", "function": function} for function in functions], tool_choice="required")


def _intersecting(count: int) -> Json:
    either = [[{"required": [f"{side}{number}"]} for side in "ab"] for number in range(count)]
    return {"type": "object", "allOf": [{"anyOf": pair} for pair in either]}


def _doubling(depth: int) -> str:
    return "\n".join(["root ::= r0", *(f"r{n} ::= r{n + 1} r{n + 1}" for n in range(depth)), f"r{depth} ::= [a-z]"])


def _picture(side: int, count: int = 1) -> Json:
    Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
    part = {"type": "image_url", "image_url": {"url": base64.b64encode(file.getvalue()).decode()}}
    return _chat(messages=[{"role": "user", "content": [part] * count}])


def _choice(options: int) -> Json:
    return {"type": "choice", "criteria": {f"kind {number} of thing": None for number in range(options)}}


def _questions(count: int, question: Json) -> Json:
    asked = {f"q{number}": question | {"instructions": f"What of {number}?"} for number in range(count)}
    return {"state": _words(1000), "questions": asked}


def _breakers(count: int) -> Json:
    return {"dry_multiplier": 1, "dry_penalty_last_n": -1, "dry_sequence_breakers": [f" e{n}" for n in range(count)]}


def _marked(text: str) -> Json:
    return {"texts": [text]}


_WHOLE_VOCABULARY = {"top_k": 0, "top_p": 0.999999, "min_p": 0, "typical_p": 0.999999, "temperature": 50}
_ALL_LOGPROBS = {"logprobs": True, "top_logprobs": 1000}
_PAGE = "/ui/markdown"

COMBINED = [
    Case("choices", CHAT, lambda n: _chat(n=n, **ENDLESS), 4, 1024),
    Case("streamed choices", CHAT, lambda n: _chat(n=n, stream=True, **ENDLESS), 4, 1024),
    Case("choices under DRY", CHAT, lambda n: _chat(n=n, **_breakers(64)), 4, 1024, 2),
    Case("choices under a schema", CHAT, lambda n: _chat(n=n, json_schema={"enum": [*range(20_000)]}), 4, 1024),
    Case(
        "choices with a long bias",
        NATIVE,
        lambda n: {"prompt": "a", "n": 16, "logit_bias": {_words(n): 1}},
        9,
        3 * 10**5,
    ),
    Case("whole-vocabulary samplers", CHAT, lambda n: _chat(n=n, **_WHOLE_VOCABULARY, **ENDLESS), 1, 1024),
    Case("logprobs", CHAT, lambda n: _chat(n=n, **_ALL_LOGPROBS, **ENDLESS), 1, 1000),
    Case("streamed logprobs", CHAT, lambda n: _chat(n=n, stream=True, **_ALL_LOGPROBS, **ENDLESS), 1, 1024),
    Case(
        "echoed logprobs",
        TEXT,
        lambda n: {"prompt": [99] * 1000, "echo": True, "logprobs": n, "max_tokens": 1},
        1,
        1000,
    ),
    Case(
        "stop strings",
        CHAT,
        lambda n: _chat(stop=[f"{'a' * 1000}{i}" for i in range(n)], grammar="root ::= [a]+", **ENDLESS),
        4,
        256,
    ),
    Case("long prompts", TEXT, lambda n: {"prompt": [f"{i} {_words(6000)}" for i in range(n)]}, 4, 1024),
    Case("long prompt", TEXT, lambda n: {"prompt": [99] * n, "cache_prompt": False}, 400, 8000),
    Case("messages", CHAT, lambda n: _chat(messages=HELLO * n), 20, 20_000),
    Case("large bodies", CHAT, lambda n: _chat(cache_salt="a" * n), 100, _LONGEST_TEXT, 20),
    Case("requests", CHAT, lambda _: _chat(**ENDLESS), 1, 1, 300),
    Case("half characters", CHAT, lambda n: _chat(user="\ud83d" * n), 1, 10_000_000),
    Case("optional parts", CHAT, lambda n: _chat(grammar="root ::= " + "[a-z]? " * n), 10, 100_000, 6),
    Case(
        "late optional parts",
        CHAT,
        lambda n: _chat(json_schema={"type": "string", "pattern": "^[0-9][0-9]" + "a?b?" * n}),
        10,
        1999,
    ),
    Case("doubling rules", CHAT, lambda n: _chat(grammar=_doubling(n)), 1, 190, 6),
    Case("intersecting schemas", CHAT, lambda n: _chat(json_schema=_intersecting(n)), 1, 200, 6),
    Case("tools", CHAT, lambda n: _tools(n, _intersecting(1)), 5, 5000),
    Case("intersecting tools", CHAT, lambda n: _tools(1, _intersecting(n)), 1, 200, 6),
    Case("questions", DECIDE, lambda n: _questions(n, YES_OR_NO), 5, 1000),
    Case("options", DECIDE, lambda n: _questions(n, _choice(255)), 1, 140),
    Case(
        "inputs to embed", "/v1/embeddings", lambda n: {"input": [f"{i} {_words(1000)}" for i in range(n)]}, 32, 16_384
    ),
    Case("text to tokenise", "/tokenize", lambda n: {"content": _words(n), "with_pieces": True}, 2000, 8_000_000),
    Case("one long word", "/tokenize", lambda n: {"content": "a" * n}, 20, 8_000_000),
    Case("link references", _PAGE, lambda n: _marked(f"[a]: /{'é' * 50_000}\n\n" + "[a] " * n), 5, 12_000),
    Case("spaces in code", _PAGE, lambda n: _marked("```c\n" + f"{' ' * 490}\n" * n + "```"), 1, 400, 6),
    Case("documents", "/v1/rerank", lambda n: {"query": "a", "documents": [_words(1000)] * n}, 20, 16_384, 1, "rerank"),
    Case("pixels", CHAT, _picture, 500, 8000, 20, "vision"),
    Case("images", CHAT, lambda n: _picture(4000, n), 1, 12, 4, "vision"),
]
