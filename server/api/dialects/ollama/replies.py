"""A generation as Ollama sends it: in lines, or as one object."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing

import orjson
from fastapi import Response

from slotwise.server.api.common.logprobs import lazy_entries
from slotwise.server.api.dialects.ollama.wire import Clock, nanoseconds, opening
from slotwise.server.api.http.pieces import LargeJson, json_pieces, paced
from slotwise.server.api.http.routing import Json
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.conversation import ToolCall
from slotwise.server.parsers.parts import CallArguments, CallStart, Reasoning
from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.replies import Delta
from slotwise.slots.request import Finished, SampledToken
from slotwise.slots.tokens import MEDIA


class Writer:
    def __init__(self, generation: Generation, model: str, clock: Clock, chat: bool, with_context: bool) -> None:
        """The context is the tokens of the prompt and the reply."""
        self._generation = generation
        self._model = model
        self._clock = clock
        self._chat = chat
        self._context = generation.requests[0].prompt.tokens.tolist() if with_context else None

    async def respond(self, stream: bool) -> Response:
        if stream:
            return EventStream(self._lines())
        [reply] = await self._generation.replies()
        piece = self._piece(reply.text, reply.reasoning, reply.samples, reply.calls)
        return LargeJson(piece | self._ending(reply.finished))

    async def _lines(self) -> AsyncGenerator[bytes, None]:
        """Calls are sent whole, so they wait for the end of the reply."""
        calls: list[tuple[CallStart, list[str]]] = []
        async with aclosing(self._generation.events()) as batches:
            async for events in batches:
                pieces = []
                for event in events:
                    if isinstance(event, Delta):
                        for part in event.parts:
                            if isinstance(part, CallStart):
                                calls.append((part, []))
                            elif isinstance(part, CallArguments):
                                calls[-1][1].append(part.text)
                        thinking = "".join(part.text for part in event.parts if isinstance(part, Reasoning))
                        piece = self._piece(event.text, thinking, event.samples)
                        if event.text or thinking or "logprobs" in piece:
                            pieces.append(piece)
                    elif isinstance(event, Finished):
                        if made := [ToolCall(call.id, call.name, "".join(texts)) for call, texts in calls]:
                            pieces.append(self._piece(calls=made))
                        pieces.append(self._piece() | self._ending(event))
                async for chunk in paced(part for piece in pieces for part in json_pieces(piece, after=b"\n")):
                    yield chunk

    def _piece(
        self, text: str = "", thinking: str = "", samples: Sequence[SampledToken] = (), calls: Iterable[ToolCall] = ()
    ) -> Json:
        fields = {"thinking": thinking, "tool_calls": _whole_calls(calls)}
        piece = opening(self._model, self._chat, text, **{name: value for name, value in fields.items() if value})
        if self._context is not None:
            self._context += (sample.token for sample in samples)
        if samples and self._generation.options.logprobs is not None:
            piece["logprobs"] = lazy_entries(self._generation, samples)
        return piece

    def _ending(self, finished: Finished) -> Json:
        usage = finished.usage
        return {
            "done": True,
            "done_reason": "length" if finished.reason in ("length", "window") else "stop",
            **({} if self._context is None else {"context": [token for token in self._context if token != MEDIA]}),
            **self._clock.durations(),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(usage.prompt_seconds),
            "eval_count": usage.generated_tokens,
            # Clients divide by this, and a reply's first token comes out of its prompt's last step.
            "eval_duration": nanoseconds(usage.generation_seconds or usage.prompt_seconds),
        }


def _whole_calls(calls: Iterable[ToolCall]) -> list[Json]:
    """Arguments go as an object, so a call that was cut short cannot be sent."""
    whole: list[Json] = []
    for call in calls:
        try:
            arguments = orjson.loads(call.arguments)
        except orjson.JSONDecodeError:
            continue
        if isinstance(arguments, dict):
            whole.append({"id": call.id, "function": {"index": len(whole), "name": call.name, "arguments": arguments}})
    return whole
