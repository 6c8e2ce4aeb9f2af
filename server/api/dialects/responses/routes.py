"""/v1/responses"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

import orjson
from fastapi import Depends, Request, Response

from slotwise.server.api.common.blocks import named_frames, write_whole
from slotwise.server.api.dialects.responses.items import Item
from slotwise.server.api.dialects.responses.request import ResponsesBody
from slotwise.server.api.dialects.responses.store import MAX_BYTES, ResponseStore, Stored
from slotwise.server.api.dialects.responses.writer import ResponseWriter
from slotwise.server.api.http.routing import Context, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.conversation import Conversation
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import generate

router = new_router("Responses")


def error_body(error: RequestError) -> Json:
    """Here `code` is a word, as OpenAI has it."""
    code = "context_length_exceeded" if error.kind == "exceed_context_size_error" else None
    return {"error": error.as_json() | {"code": code, "param": None}}


async def _store(request: Request) -> ResponseStore:
    store: ResponseStore = request.app.state.responses
    return store


AppStore = Annotated[ResponseStore, Depends(_store)]


async def _items(body: ResponsesBody, runtime: Runtime, store: ResponseStore, owner: str) -> list[Item]:
    """The whole conversation, with what the request only refers to taken from the store."""
    previous = store.get(owner, body.previous_response_id) if body.previous_response_id else None
    given = [store.items.get(owner, item.id) if item.is_reference else item for item in body.items()]
    if sum(len(item) for item in given if isinstance(item, bytes)) > MAX_BYTES:
        raise RequestError(f"input: the items referred to are larger than the limit of {MAX_BYTES >> 20} MiB", 413)

    def parse() -> list[Item]:
        earlier = orjson.loads(previous.items) + orjson.loads(previous.response)["output"] if previous else []
        later = (Item.model_validate(orjson.loads(item)) if isinstance(item, bytes) else item for item in given)
        return [*map(Item.model_validate, earlier), *later]

    return await runtime.prepare(parse)


async def conversation_of(body: ResponsesBody, runtime: Runtime, store: ResponseStore, owner: str) -> Conversation:
    return await body.as_conversation(runtime, await _items(body, runtime, store, owner))


def _as_json(items: list[Item]) -> bytes:
    return b"[%b]" % b",".join(item.model_dump_json(exclude_unset=True).encode() for item in items)


@router.post("/v1/responses")
@router.post("/responses", include_in_schema=False)
async def create_response(body: ResponsesBody, runtime: Loaded, store: AppStore, context: Context) -> Response:
    items = await _items(body, runtime, store, context.owner)
    history = await runtime.prepare(_as_json, items) if body.store else b""
    generation = context.track(
        await generate.chat(runtime, await body.as_conversation(runtime, items), body.options(context.owner))
    )

    def keep(response: Json) -> None:
        if body.store:
            for item in response["output"]:
                store.items.put(context.owner, item["id"], orjson.dumps(item))
            ids = tuple(item["id"] for item in response["output"])
            store.put(context.owner, response["id"], Stored(history, orjson.dumps(response), ids))

    writer = ResponseWriter(generation, body, keep)

    async def frames() -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(named_frames(generation, writer)) as written:
                async for frame in written:
                    yield frame
        finally:  # a client that stops a reply still refers to what it has seen of it
            if writer.response["status"] == "in_progress":
                keep(writer.response | {"status": "cancelled", "output": writer.output})

    if body.stream:
        return EventStream(frames(), writer.error_frame, body.sse_ping_interval, writer.ping_frame)
    await write_whole(generation, writer)
    return json_reply(writer.response)


@router.post("/v1/responses/input_tokens")
@router.post("/responses/input_tokens", include_in_schema=False)
async def response_input_tokens(body: ResponsesBody, runtime: Loaded, store: AppStore, owner: Owner) -> Response:
    count = await generate.count_tokens(runtime, await conversation_of(body, runtime, store, owner))
    return json_reply({"object": "response.input_tokens", "input_tokens": count})


@router.get("/v1/responses/{id}")
async def get_response(id: str, store: AppStore, owner: Owner) -> Response:
    return Response(store.get(owner, id).response, media_type="application/json")


@router.delete("/v1/responses/{id}")
async def delete_response(id: str, store: AppStore, owner: Owner) -> Response:
    store.delete(owner, id)
    return json_reply({"id": id, "object": "response", "deleted": True})
