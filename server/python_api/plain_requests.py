"""Plain Python values to tasks. They pass through the HTTP API's own request models, so both accept the same."""

import base64
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import TypeVar

import numpy as np
import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, TypeAdapter, ValidationError

from slotwise.server.api.common.conversation import is_open_ended, load_messages
from slotwise.server.api.common.options import GenerationBody
from slotwise.server.api.dialects import embeddings, rerank
from slotwise.server.api.dialects.openai.messages import ChatMessage
from slotwise.server.api.dialects.openai.tools import ChatTool, toolbox
from slotwise.server.api.dialects.systemone.route import read_query
from slotwise.server.api.http.body import parse_json
from slotwise.server.api.http.errors import describe, validation_message
from slotwise.server.api.http.routing import Body
from slotwise.server.conversation import Conversation, Message, Tool, ToolCall
from slotwise.server.decisions.questions import Verdict
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.embed import Embeddings
from slotwise.server.tasks.options import Options
from slotwise.server.tasks.rerank import Ranking
from slotwise.slots.request import Floats
from slotwise.slots.sampling import SAMPLING_FIELDS

M = TypeVar("M", bound=BaseModel)

_OPTIONS = TypeAdapter(Options)
_OPTION_NAMES = [field.name for field in fields(Options)]
_IMAGE_KEYS = ("url", "image_url", "image", "images", "multimodal_data")


class _Chat(Body):
    """None keeps the place of an item that is a Message or a Tool already."""

    messages: list[ChatMessage | None]
    tools: list[ChatTool | None]


class PlainRequests:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def conversation(self, given: Conversation) -> Conversation:
        """The same, with a Message or a Tool in place of each dict."""
        messages: Sequence[object] = given.messages
        tools: Sequence[object] = given.tools
        body = await self._runtime.prepare(
            _validated,
            _Chat,
            {
                "messages": [None if isinstance(message, Message) else message or {} for message in messages],
                "tools": [None if isinstance(tool, Tool) else tool or {} for tool in tools],
            },
        )
        turns = [message.as_turn() for message in body.messages if message]
        loaded = iter(await load_messages(self._runtime, turns))
        declared = iter(toolbox([tool for tool in body.tools if tool], "auto", parallel=True).tools)
        open_ended = bool(turns and body.messages[-1]) and is_open_ended(turns[-1])
        return replace(
            given,
            messages=[message if isinstance(message, Message) else next(loaded) for message in messages],
            tools=tuple(tool if isinstance(tool, Tool) else next(declared) for tool in tools),
            continues=given.continues or (open_ended and self._runtime.settings.prefill_assistant),
        )

    def options(self, given: object) -> Options:
        """Checked as a request's fields are, since a value of the wrong type would fail inside the scheduler."""
        if not isinstance(given, Options | Mapping):
            raise RequestError("options must be an Options or a dict")
        values = dict(given) if isinstance(given, Mapping) else {name: getattr(given, name) for name in _OPTION_NAMES}
        _refuse_unknown("options", values, _OPTION_NAMES)
        values = {name: value for name, value in values.items() if value is not None}
        if isinstance(values.get("stop"), str):
            values["stop"] = [values["stop"]] if values["stop"] else []
        if isinstance(values.get("logit_bias"), Mapping):
            values["logit_bias"] = list(values["logit_bias"].items())
        try:
            options = _OPTIONS.validate_python(values)
            _refuse_unknown("sampling", options.sampling, SAMPLING_FIELDS)
            ranged = {"n": options.n, "n_discard": options.n_discard, "n_probs": options.logprobs}
            body = GenerationBody.model_validate(options.sampling | ranged | {"n_cache_reuse": options.cache_reuse})
        except ValidationError as error:
            raise RequestError(validation_message(error.errors())) from None
        sampling = {name: getattr(body, name) for name in body.model_fields_set & SAMPLING_FIELDS}
        return replace(options, sampling=sampling)

    async def embed(self, inputs: object, dimensions: int | None) -> Embeddings:
        body = await self._runtime.prepare(
            _validated, embeddings.EmbeddingRequest, {"input": inputs, "dimensions": dimensions}
        )
        matrices, usages = await embeddings.compute(body, self._runtime, owner="")

        def vectors() -> list[Floats]:
            finished = [embeddings.cut_and_normalized(body, self._runtime, rows) for rows in matrices]
            return finished if self._runtime.backend.pooling == "none" else [rows[0] for rows in finished]

        return Embeddings(await self._runtime.prepare(vectors), sum(usage.prompt_tokens for usage in usages))

    async def rank(self, query: object, documents: object) -> Ranking:
        body = await self._runtime.prepare(_validated, rerank.RerankRequest, {"query": query, "documents": documents})
        _, ranking = await rerank.rank(body, self._runtime, owner="")
        return ranking

    async def decide(self, state: object, questions: object, images: object) -> Verdict:
        data = await self._runtime.prepare(_as_json, {"state": state, "questions": questions, "images": images})
        try:
            query = await read_query(self._runtime, data, {}, owner="")
        except RequestValidationError as error:
            raise describe(error) from None
        return await self._runtime.service(Decisions).decide(query)


def _refuse_unknown(what: str, given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise RequestError(f"{what}: {unknown[0]!r} is not one of {', '.join(sorted(known))}")


def _validated(model: type[M], values: dict[str, object]) -> M:
    try:
        return model.model_validate(parse_json(_as_json(values)))
    except ValidationError as error:
        raise RequestError(validation_message(error.errors())) from None


def _as_json(values: dict[str, object]) -> bytes:
    try:
        return orjson.dumps(_plain(values), option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise RequestError(f"an argument cannot be written as JSON: {error}") from None


def _plain(value: object, key: object = None) -> object:
    """The value in the form that it would have in a request's JSON."""
    if isinstance(value, bytes) and key in _IMAGE_KEYS:
        return f"data:image/*;base64,{base64.b64encode(value).decode()}"
    if isinstance(value, ToolCall):
        return {"id": value.id, "function": {"name": value.name, "arguments": value.arguments}}
    if isinstance(value, Mapping):
        return {name: _plain(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
