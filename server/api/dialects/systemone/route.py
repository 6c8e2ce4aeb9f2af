"""The route, and answers in its wire format."""

from dataclasses import replace
from typing import Any

from fastapi import Request, Response

from slotwise.server.api.common.images import load_images
from slotwise.server.api.dialects.systemone.body import SystemOneBody, parse_body, read_parts
from slotwise.server.api.dialects.systemone.media import Source, separate_images
from slotwise.server.api.http.routing import Context, Json, Loaded, json_reply, new_router
from slotwise.server.decisions.questions import Answer, Query, Question
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.decide.wording import as_text
from slotwise.slots.client import scope_of

router = new_router("Decisions")


def _described_body() -> Json:
    """The route reads its own body, which may be multipart, so FastAPI cannot describe it."""
    schema = SystemOneBody.model_json_schema()
    definitions = schema.pop("$defs")

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return definitions[node["$ref"].rpartition("/")[2]]
        return {key: inlined(value) for key, value in node.items()}

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inlined(schema)}}}}


@router.post("/v1/systemone", openapi_extra=_described_body())
async def system_one(request: Request, runtime: Loaded, context: Context) -> Response:
    query = await read_query(runtime, *await read_parts(request), context.owner)
    verdict = await runtime.service(Decisions).decide(query)
    context.usages = verdict.usages
    answers = {question.id: _as_json(question, verdict.answers[question.id]) for question in query.questions}
    usage = {"input_tokens": verdict.input_tokens, "output_tokens": 0}
    return json_reply({"model": runtime.name, "answers": answers, "usage": usage})


async def read_query(runtime: Runtime, data: bytes, parts: dict[str, bytes], owner: str) -> Query:
    def parse() -> tuple[Query, list[Source]]:
        body = parse_body(data)
        state, questions, sources = separate_images(body, parts)
        return Query(state, questions, (), scope_of(owner, body.cache_salt or ""), body.priority or 0), sources

    query, sources = await runtime.prepare(parse)
    return replace(query, images=tuple(await load_images(runtime, sources)))


def _as_json(question: Question, answer: Answer) -> Json:
    fields: Json = {"probabilities": answer.probabilities, "confidence": answer.confidence}
    if question.kind == "noul":
        fields = {"noul": answer.probabilities["true"]}
    elif question.kind == "choice":
        fields = {"choice": answer.likeliest, **fields}
    else:
        # typesafe-sdk rejects a legend that holds a number or null.
        legend = {
            level: value if isinstance(value, str | list | dict) else as_text(value)
            for level, value in (answer.legend or {}).items()
        }
        fields = {"score": answer.score, "legend": legend, **fields}
    return {"type": question.kind, **fields, **answer.remarks}
