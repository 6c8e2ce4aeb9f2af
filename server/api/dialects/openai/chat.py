"""/v1/chat/completions, and the routes that only look at its prompt."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from fastapi import Response
from pydantic import Field

from slotwise.server.api.common.conversation import ConversationBody, ToolMode, is_open_ended
from slotwise.server.api.common.logprobs import lazy_entries
from slotwise.server.api.common.options import TopCount
from slotwise.server.api.common.prompt_reply import conversation_reply
from slotwise.server.api.dialects.openai import envelope
from slotwise.server.api.dialects.openai.messages import ChatMessage
from slotwise.server.api.dialects.openai.tools import ChatTool, ToolChoice, toolbox
from slotwise.server.api.http.routing import AppGenerations, Body, Context, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.conversation import IMAGE_MARK, Conversation
from slotwise.server.errors import RequestError
from slotwise.server.parsers.parts import CallArguments, CallStart, Part, Reasoning
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import generate
from slotwise.server.tasks.options import Options
from slotwise.server.tasks.replies import Delta, Event, Reply
from slotwise.slots.request import Finished, Prefilled, SampledToken

router = new_router("OpenAI")


class ChatBody(envelope.CompletionBody, ConversationBody):
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ChatTool] = []
    tool_choice: ToolMode | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: TopCount = 0
    echo: bool = Field(False, description="Repeat a continued assistant message in the reply")
    add_generation_prompt: bool = True
    continue_final_message: bool | Literal["content", "reasoning_content"] = False
    reasoning_control: bool = Field(False, description="Lets /v1/chat/completions/control end the reasoning")

    def options(self, owner: str, logprobs: int | None = None) -> Options:
        return replace(super().options(owner, logprobs), reasoning_control=self.reasoning_control)

    async def conversation(self, runtime: Runtime) -> Conversation:
        turns = [message.as_turn() for message in self.messages]
        if self.continue_final_message and not is_open_ended(turns[-1]):
            raise RequestError("continue_final_message needs a last message from the assistant, without tool calls")
        if self.continue_final_message == "reasoning_content":
            turns[-1].parts = []
        tools = toolbox(self.tools, self.tool_choice, self.parallel_tool_calls)
        conversation = await self.assemble(runtime, turns, tools)
        continues = conversation.continues or bool(self.continue_final_message)
        return replace(conversation, continues=continues, add_generation_prompt=self.add_generation_prompt)


class ControlBody(Body):
    id: str = Field(min_length=1, description="Of a chat completion that is being streamed")
    action: Literal["reasoning_end"]


class _Choices:
    def __init__(self, generation: generate.Generation, echoed: str) -> None:
        self._generation = generation
        self._echoed = echoed
        self._callers: set[int] = set()

    def whole(self, reply: Reply) -> Json:
        text = self._echoed + reply.text
        message: Json = {"role": "assistant", "content": text if text or not reply.calls else None}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [_call(call.id, call.name, call.arguments) for call in reply.calls]
        return {
            "index": reply.finished.index,
            "message": message,
            "logprobs": self._logprobs(reply.samples),
            "finish_reason": _finish_reason(reply.finished, bool(reply.calls)),
        }

    def chunks(self, event: Event) -> Iterator[Json]:
        choice: Json = {"index": event.index, "delta": {}, "finish_reason": None}
        if isinstance(event, Delta):
            if any(isinstance(part, CallStart) for part in event.parts):
                self._callers.add(event.index)
            deltas = [_delta(part) for part in event.parts if isinstance(part, CallStart) or part.text]
            if logprobs := self._logprobs(event.samples):
                yield choice | {"delta": deltas.pop(0) if deltas else {"content": ""}, "logprobs": logprobs}
            for delta in deltas:
                yield choice | {"delta": delta}
        elif isinstance(event, Prefilled):
            yield choice | {"delta": {"role": "assistant", "content": self._echoed}}
        elif isinstance(event, Finished):
            yield choice | {"finish_reason": _finish_reason(event, event.index in self._callers)}
        else:
            yield choice

    def _logprobs(self, samples: list[SampledToken]) -> Json | None:
        wanted = self._generation.options.logprobs is not None
        return {"content": lazy_entries(self._generation, samples)} if wanted else None


def _call(id: str, name: str, arguments: str) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _delta(part: Part) -> Json:
    if isinstance(part, CallStart):
        return {"tool_calls": [{"index": part.index, **_call(part.id, part.name, "")}]}
    if isinstance(part, CallArguments):
        return {"tool_calls": [{"index": part.index, "function": {"arguments": part.text}}]}
    return {"reasoning_content" if isinstance(part, Reasoning) else "content": part.text}


def _finish_reason(finished: Finished, called: bool) -> str:
    return "tool_calls" if called and finished.reason == "end" else envelope.FINISH_REASONS[finished.reason]


@router.post("/v1/chat/completions")
@router.post("/chat/completions", include_in_schema=False)
async def chat_completions(body: ChatBody, runtime: Loaded, context: Context) -> Response:
    if body.top_logprobs and not body.logprobs:
        raise RequestError("top_logprobs needs logprobs to be true")
    options = body.options(context.owner, body.top_logprobs if body.logprobs else None)
    conversation = await body.conversation(runtime)
    generation = context.track(await generate.chat(runtime, conversation, options))
    echoed = conversation.messages[-1].content if body.echo and conversation.continues else ""
    choices = _Choices(generation, echoed.replace(IMAGE_MARK, ""))
    if body.stream:
        frames = envelope.chunks(generation, "chat.completion.chunk", body, choices.chunks)
        return EventStream(frames, ping_interval=body.sse_ping_interval)
    return await envelope.respond(generation, "chat.completion", body, choices.whole)


@router.post("/v1/chat/completions/control")
async def control(body: ControlBody, generations: AppGenerations, owner: Owner) -> Response:
    """Ends the reasoning of a running reply, which then goes on to its answer."""
    if (generation := generations.running(owner, body.id.removeprefix("chatcmpl-"))) is None:
        return json_reply({"success": False, "message": "no running completion has this id"})
    try:
        generation.end_reasoning()
    except RequestError as error:
        return json_reply({"success": False, "message": str(error)})
    return json_reply({"success": True})


@router.post("/v1/chat/completions/input_tokens")
@router.post("/chat/completions/input_tokens", include_in_schema=False)
async def chat_input_tokens(body: ChatBody, runtime: Loaded) -> Response:
    count = await generate.count_tokens(runtime, await body.conversation(runtime))
    return json_reply({"object": "response.input_tokens", "input_tokens": count})


async def apply_template(body: ChatBody, runtime: Loaded) -> Response:
    return await conversation_reply(runtime, await body.conversation(runtime))
