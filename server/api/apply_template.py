"""/apply-template: the prompt that a body of any dialect would get. It imports them all, so it stands above them."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import orjson
from fastapi import Response
from pydantic import ConfigDict

from slotwise.server.api.common.options import Prompts, split_prompts
from slotwise.server.api.common.prompt_reply import conversation_reply, tokens_reply
from slotwise.server.api.dialects import openai_decisions
from slotwise.server.api.dialects.anthropic.request import MessagesBody
from slotwise.server.api.dialects.ollama import generate as ollama
from slotwise.server.api.dialects.openai import chat
from slotwise.server.api.dialects.responses import routes as responses
from slotwise.server.api.dialects.responses.request import ResponsesBody
from slotwise.server.api.dialects.systemone import route as systemone
from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.routing import Body, Json, Loaded, Owner, new_router, validated
from slotwise.server.errors import RequestError
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.prompts import raw_prompt

router = new_router("llama-server")
DIALECT = Dialect([router])

Api = Literal["openai", "anthropic", "ollama", "responses", "completion", "systemone", "decisions"]
B = TypeVar("B", bound=Body)

# Three APIs call a conversation `messages`. These names tell them apart.
_ONLY_OLLAMA = {"options", "think", "keep_alive", "message.images", "message.thinking", "message.tool_name"}
_NEVER_OLLAMA = {"part.type", "tool_choice", "reasoning_effort", "chat_template_kwargs"}
_ONLY_ANTHROPIC = {
    *("system", "stop_sequences", "thinking", "output_config", "output_format", "tool.name"),
    *("part.source", "part.tool_use_id", "part.input", "part.thinking", "part.data"),
}
_NEVER_ANTHROPIC = {"role.tool", "role.developer", "message.tool_calls", "part.image_url", "part.file", "tool.function"}


class AnyBody(Body):
    """The body of a request for a chat, a completion or a decision, in any of the APIs."""

    model_config = ConfigDict(extra="allow")


class _RawBody(Body):
    prompt: Prompts


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _keys(place: str, objects: Iterable[Json]) -> set[str]:
    return {f"{place}.{key}" for one in objects for key, value in one.items() if value is not None}


def api_of(body: Json) -> Api:
    """A body that has nothing particular to one API means the same in each that takes it."""
    if "questions" in body:
        return "decisions" if isinstance(body["questions"], list) else "systemone"
    if "messages" not in body and "input" in body:
        return "responses"
    if "messages" not in body and "prompt" in body:
        is_raw = not isinstance(body["prompt"], str) or body.keys() & {"max_tokens", "n_predict"}
        return "completion" if is_raw else "ollama"
    messages = _objects(body.get("messages"))
    names = {*body, *_keys("message", messages), *_keys("tool", _objects(body.get("tools")))}
    names |= {f"role.{role}" for message in messages if isinstance(role := message.get("role"), str)}
    names |= _keys("part", (part for message in messages for part in _objects(message.get("content"))))
    if names & _ONLY_OLLAMA and not names & _NEVER_OLLAMA:
        return "ollama"
    return "anthropic" if names & _ONLY_ANTHROPIC and not names & _NEVER_ANTHROPIC else "openai"


@router.post("/apply-template")
async def apply_template(
    body: AnyBody, runtime: Loaded, store: responses.AppStore, owner: Owner, api: Api | None = None
) -> Response:
    """`api` says how to read the body, where its fields leave a doubt."""
    fields = body.model_extra or {}

    async def read(model: type[B]) -> B:
        return await runtime.prepare(validated, model, fields)

    match api or await runtime.prepare(api_of, fields):
        case "openai":
            return await chat.apply_template(await read(chat.ChatBody), runtime)
        case "anthropic":
            return await conversation_reply(runtime, await (await read(MessagesBody)).conversation(runtime))
        case "responses":
            conversation = await responses.conversation_of(await read(ResponsesBody), runtime, store, owner)
            return await conversation_reply(runtime, conversation)
        case "ollama" if "prompt" not in fields:
            return await conversation_reply(runtime, await ollama.chat_of(await read(ollama.OllamaChatBody), runtime))
        case "ollama":
            generation = await ollama.generation_of(await read(ollama.OllamaGenerateBody), runtime, owner)
            return await tokens_reply(runtime, generation.requests[0].prompt)
        case "completion":
            if not (prompts := split_prompts((await read(_RawBody)).prompt)):
                raise RequestError("prompt: the list is empty")
            return await tokens_reply(runtime, (await runtime.prepare(raw_prompt, runtime, prompts[0])).tokens)
        case "systemone":
            query = await systemone.read_query(runtime, await runtime.prepare(orjson.dumps, fields), {}, owner)
        case "decisions":
            query = await openai_decisions.read_query(await read(openai_decisions.DecisionBody), runtime, owner)
    return await tokens_reply(runtime, await runtime.service(Decisions).first_prompt(query))
