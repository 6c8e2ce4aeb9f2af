"""/v1/responses"""

from typing import Annotated

import orjson
from fastapi import Depends, Request, Response
from pydantic import TypeAdapter

from slotwise.server.api.common.blocks import named_frames, write_whole
from slotwise.server.api.dialects.responses.items import Item
from slotwise.server.api.dialects.responses.request import ResponsesBody
from slotwise.server.api.dialects.responses.store import ResponseStore, Stored
from slotwise.server.api.dialects.responses.writer import ResponseWriter
from slotwise.server.api.http.routing import Context, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import generate

router = new_router("Responses")

_ITEMS = TypeAdapter(list[Item])


def error_body(error: RequestError) -> Json:
    """Here `code` is a word, as OpenAI has it."""
    code = "context_length_exceeded" if error.kind == "exceed_context_size_error" else None
    return {"error": error.as_json() | {"code": code, "param": None}}


async def _store(request: Request) -> ResponseStore:
    store: ResponseStore = request.app.state.responses
    return store


AppStore = Annotated[ResponseStore, Depends(_store)]


async def _items(body: ResponsesBody, runtime: Runtime, store: ResponseStore, owner: str) -> list[Item]:
    if not body.previous_response_id:
        return body.items()
    previous = store.get(owner, body.previous_response_id)

    def history() -> list[Item]:
        return _ITEMS.validate_python(orjson.loads(previous.items) + orjson.loads(previous.response)["output"])

    return await runtime.prepare(history) + body.items()


@router.post("/v1/responses")
@router.post("/responses", include_in_schema=False)
async def create_response(body: ResponsesBody, runtime: Loaded, store: AppStore, context: Context) -> Response:
    items = await _items(body, runtime, store, context.owner)
    generation = context.track(
        await generate.chat(runtime, await body.as_conversation(runtime, items), body.options(context.owner))
    )

    def keep(response: Json) -> None:
        if body.store:
            stored = Stored(_ITEMS.dump_json(items, exclude_unset=True), orjson.dumps(response))
            store.put(context.owner, response["id"], stored)

    writer = ResponseWriter(generation, body, keep)
    if body.stream:
        return EventStream(named_frames(generation, writer), writer.error_frame)
    await write_whole(generation, writer)
    return json_reply(writer.response)


@router.post("/v1/responses/input_tokens")
@router.post("/responses/input_tokens", include_in_schema=False)
async def response_input_tokens(body: ResponsesBody, runtime: Loaded, store: AppStore, owner: Owner) -> Response:
    conversation = await body.as_conversation(runtime, await _items(body, runtime, store, owner))
    count = await generate.count_tokens(runtime, conversation)
    return json_reply({"object": "response.input_tokens", "input_tokens": count})


@router.get("/v1/responses/{id}")
async def get_response(id: str, store: AppStore, owner: Owner) -> Response:
    return Response(store.get(owner, id).response, media_type="application/json")


@router.delete("/v1/responses/{id}")
async def delete_response(id: str, store: AppStore, owner: Owner) -> Response:
    store.delete(owner, id)
    return json_reply({"id": id, "object": "response", "deleted": True})
