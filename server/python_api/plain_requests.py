"""Plain Python values to tasks. They pass through the HTTP API's own request models, so both accept the same."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from slotwise.server.api.common.conversation import is_open_ended, load_messages
from slotwise.server.api.dialects import embeddings, rerank
from slotwise.server.api.dialects.openai.messages import ChatMessage
from slotwise.server.api.dialects.openai.tools import ChatTool, toolbox
from slotwise.server.api.dialects.systemone.route import read_query
from slotwise.server.api.http.body import parse_json
from slotwise.server.api.http.errors import describe, validation_message
from slotwise.server.api.http.routing import Body
from slotwise.server.conversation import Conversation, Message, Tool
from slotwise.server.decisions.questions import Verdict
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.embed import Embeddings
from slotwise.server.tasks.rerank import Ranking
from slotwise.slots.request import Floats

M = TypeVar("M", bound=BaseModel)


class _Chat(Body):
    """None keeps the place of an item that is a Message or a Tool already."""

    messages: list[ChatMessage | None]
    tools: list[ChatTool | None]


class PlainRequests:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def conversation(
        self, messages: Sequence[Message | Mapping[str, Any]], tools: Sequence[Tool | Mapping[str, Any]]
    ) -> Conversation:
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
        result = Conversation(
            [message if isinstance(message, Message) else next(loaded) for message in messages],
            tools=tuple(tool if isinstance(tool, Tool) else next(declared) for tool in tools),
        )
        continues = (
            bool(turns and body.messages[-1]) and self._runtime.settings.prefill_assistant and is_open_ended(turns[-1])
        )
        return replace(result, continues=continues)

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


def _validated(model: type[M], fields: dict[str, object]) -> M:
    try:
        return model.model_validate(parse_json(_as_json(fields)))
    except ValidationError as error:
        raise RequestError(validation_message(error.errors())) from None


def _as_json(fields: dict[str, object]) -> bytes:
    try:
        return orjson.dumps(fields, _json_value, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise RequestError(f"an argument cannot be written as JSON: {error}") from None


def _json_value(value: object) -> object:
    if isinstance(value, bytes):  # the contents of an image file
        return f"data:image/*;base64,{base64.b64encode(value).decode()}"
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError
