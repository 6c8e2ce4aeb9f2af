"""/v1/stream and /v1/streams/lookup: find, resume or stop a stream that was sent with X-Conversation-Id."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from slotwise.server.api.http.routing import AppGenerations, Body, Owner, json_reply, new_router
from slotwise.server.api.http.streaming import Replay
from slotwise.server.errors import RequestError

router = new_router("llama-server")

ConversationId = Annotated[str, Query(min_length=1)]


class LookupBody(Body):
    conversation_ids: list[str] = Field([], max_length=10_000)


@router.get("/v1/stream")
async def resume_stream(
    conv_id: ConversationId,
    generations: AppGenerations,
    owner: Owner,
    offset: Annotated[int, Query(alias="from", ge=0)] = 0,
) -> Response:
    """Replays a stream from a byte offset, and follows it to its end."""
    if (output := generations.output(owner, conv_id)) is None:
        raise RequestError("there is no such stream: it was never sent, or has expired", 404, "not_found_error")
    return Replay(output, offset)


@router.delete("/v1/stream", status_code=204)
async def delete_stream(conv_id: ConversationId, generations: AppGenerations, owner: Owner) -> Response:
    """Stops the reply, and forgets what was kept of it."""
    generations.drop(owner, conv_id)
    return Response(status_code=204)


@router.post("/v1/streams/lookup")
async def look_up_streams(body: LookupBody, generations: AppGenerations, owner: Owner) -> Response:
    return json_reply(
        [
            {
                "conversation_id": name,
                "is_done": output.ended_at is not None,
                "total_bytes": output.total,
                "started_at": int(output.started_at),
                "completed_at": int(output.ended_at or 0),
            }
            for name, output in generations.outputs(owner, set(body.conversation_ids)).items()
        ]
    )
