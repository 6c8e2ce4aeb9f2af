"""/v1/chat/completions"""

from collections.abc import Iterator
from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from slotwise.server.api.logprobs import token_entries
from slotwise.server.api.openai import envelope
from slotwise.server.api.openai.messages import ChatMessage
from slotwise.server.api.options import TopCount
from slotwise.server.api.wire import EventStream, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.prompt.conversation import Conversation
from slotwise.server.tasks import generate
from slotwise.server.tasks.replies import Delta, Event
from slotwise.slots.request import Pick, Prefilled, Progress

router = new_router("OpenAI")


class ChatBody(envelope.CompletionBody):
    messages: list[ChatMessage] = Field(min_length=1)
    logprobs: bool = False
    top_logprobs: TopCount = 0
    echo: bool = Field(False, description="Repeat a continued assistant message in the reply")
    add_generation_prompt: bool = True
    continue_final_message: bool | Literal["content"] = False
    chat_template_kwargs: dict[str, Any] = {}

    def conversation(self, prefill_assistant: bool) -> Conversation:
        messages = [message.as_message() for message in self.messages]
        open_ended = messages[-1].role == "assistant" and not messages[-1].tool_calls
        if self.continue_final_message and not open_ended:
            raise RequestError("continue_final_message needs a last message from the assistant, without tool calls")
        continues = open_ended and (prefill_assistant or bool(self.continue_final_message))
        return Conversation(messages, continues, self.add_generation_prompt, self.chat_template_kwargs)


@router.post("/v1/chat/completions")
@router.post("/chat/completions", include_in_schema=False)
async def chat_completions(body: ChatBody, runtime: Loaded, owner: Owner) -> Response:
    if body.top_logprobs and not body.logprobs:
        raise RequestError("top_logprobs needs logprobs to be true")
    conversation = body.conversation(runtime.settings.prefill_assistant)
    generation = await generate.chat(
        runtime, conversation, body.options(owner, body.top_logprobs if body.logprobs else None)
    )
    echoed = conversation.messages[-1].content if body.echo and conversation.continues else ""

    def logprobs(picks: list[Pick]) -> Json | None:
        return None if generation.options.logprobs is None else {"content": token_entries(generation, picks)}

    def deltas(event: Event) -> Iterator[Json]:
        choice: Json = {"index": event.index, "finish_reason": None}
        if isinstance(event, Prefilled):
            yield choice | {"delta": {"role": "assistant", "content": echoed}}
        elif isinstance(event, Progress):
            return
        elif not isinstance(event, Delta):
            yield choice | {"delta": {}, "finish_reason": envelope.FINISH_REASONS[event.reason]}
        elif generation.options.logprobs is not None:
            yield choice | {"delta": {"content": event.text}, "logprobs": logprobs(event.picks)}
        elif event.text:
            yield choice | {"delta": {"content": event.text}}

    if body.stream:
        return EventStream(envelope.chunks(generation, "chat.completion.chunk", body, deltas))
    replies = await generation.replies()
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": echoed + reply.text},
            "logprobs": logprobs(reply.picks),
            "finish_reason": envelope.FINISH_REASONS[reply.finished.reason],
        }
        for index, reply in enumerate(replies)
    ]
    return json_reply(envelope.whole(generation, "chat.completion", choices, [reply.finished for reply in replies]))
