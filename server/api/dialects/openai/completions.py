"""/v1/completions"""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, tee
from typing import Annotated

from fastapi import Response
from pydantic import BeforeValidator, Field

from slotwise.server.api.common.logprobs import lazy_entries
from slotwise.server.api.common.options import Prompts, TopCount, few_prompts, split_prompts
from slotwise.server.api.dialects.openai import envelope
from slotwise.server.api.http.routing import Context, Json, Loaded, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.errors import RequestError
from slotwise.server.tasks import generate
from slotwise.server.tasks.infill import with_suffix
from slotwise.server.tasks.replies import Delta, Event, Reply
from slotwise.slots.request import LogprobResult, Prefilled, Progress, SampledToken

router = new_router("OpenAI")


class TextBody(envelope.CompletionBody):
    prompt: Annotated[Prompts, BeforeValidator(few_prompts)]
    suffix: str = Field("", description="The text after the reply, for a model that has infill tokens")
    logprobs: TopCount | None = None
    echo: bool = False


class _Choices:
    """Formats the choices piece by piece, keeping count of where in its text each token starts."""

    def __init__(self, generation: generate.Generation, echoed: Sequence[Sequence[str | int]]) -> None:
        self._generation = generation
        self._pieces = generation.runtime.vocabulary.pieces
        self._echoed = echoed
        self._echo_of = cache(self._describe_prompt)
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in generation.requests]
        self._offsets = [0] * len(generation.requests)

    def whole(self, reply: Reply) -> Json:
        index = reply.finished.index
        text, samples = self._echo(index, reply.prompt_logprobs)
        return self._choice(index, text + reply.text, chain(samples, reply.samples), reply.finished.reason)

    def chunks(self, event: Event) -> Iterator[Json]:
        if isinstance(event, Prefilled):
            if self._echoed:
                yield self._choice(event.index, *self._echo(event.index, event.query_results))
        elif isinstance(event, Progress):
            yield self._choice(event.index, "", [])
        elif not isinstance(event, Delta):
            yield self._choice(event.index, "", [], event.reason)
        elif event.text or self._generation.options.logprobs is not None:
            yield self._choice(event.index, event.text, event.samples)

    def _echo(self, index: int, results: Sequence[LogprobResult]) -> tuple[str, Iterable[SampledToken]]:
        if not self._echoed:
            return "", ()
        text, self._offsets[index] = self._echo_of(index // self._generation.options.n)
        return text, map(SampledToken, self._generation.requests[index].prompt.tokens, [None, *results])

    def _describe_prompt(self, number: int) -> tuple[str, int]:
        """Its text, and the offset of its first token: what the tokeniser put first, a BOS or a space, is not text."""
        tokens = self._generation.requests[number * self._generation.options.n].prompt.tokens
        data = b"".join(part.encode() if isinstance(part, str) else self._pieces[part] for part in self._echoed[number])
        return data.decode(errors="replace"), min(0, len(data) - sum(len(self._pieces[token]) for token in tokens))

    def _choice(self, index: int, text: str, samples: Iterable[SampledToken], reason: str | None = None) -> Json:
        logprobs = None if self._generation.options.logprobs is None else self._logprobs(index, samples)
        finish_reason = reason and envelope.FINISH_REASONS[reason]
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason}

    def _logprobs(self, index: int, samples: Iterable[SampledToken]) -> Json:
        if self._generation.options.post_sampling_probs:
            return {"content": lazy_entries(self._generation, samples)}
        for_texts, for_values, for_alternatives, for_offsets, for_entries = tee(samples, 5)
        return {
            "tokens": (self._text(sample.token) for sample in for_texts),
            "token_logprobs": (sample.logprobs and sample.logprobs.values[0] for sample in for_values),
            "top_logprobs": map(self._alternatives, for_alternatives),
            "text_offset": (self._advance(index, sample.token) for sample in for_offsets),
            "content": lazy_entries(self._generation, for_entries),
        }

    def _text(self, token: int) -> str:
        return self._pieces[token].decode(errors="ignore")

    def _advance(self, index: int, token: int) -> int:
        start = self._offsets[index]
        self._offsets[index] += len(self._decoders[index].decode(self._pieces[token]))
        return max(0, start)

    def _alternatives(self, sample: SampledToken) -> dict[str, float] | None:
        """The likeliest tokens and, as OpenAI has it, always the actual one."""
        if sample.logprobs is None:
            return None
        alternatives: dict[str, float] = {}
        for token, logprob in [*sample.logprobs.top, (sample.token, sample.logprobs.values[0])]:
            alternatives.setdefault(self._text(token), logprob)
        return alternatives


@router.post("/v1/completions")
async def completions(body: TextBody, runtime: Loaded, context: Context) -> Response:
    prompts = split_prompts(body.prompt)
    options = body.options(context.owner, body.logprobs)
    options = replace(options, prompt_logprobs=body.echo and options.logprobs is not None)
    if body.suffix and options.prompt_logprobs:
        raise RequestError("suffix cannot be used with both echo and logprobs")
    laid_out = await runtime.prepare(with_suffix, runtime, prompts, body.suffix) if body.suffix else prompts
    generation = context.track(await generate.complete(runtime, laid_out, options))
    choices = _Choices(generation, prompts if body.echo else ())
    if body.stream:
        frames = envelope.chunks(generation, "text_completion", body, choices.chunks)
        return EventStream(frames, ping_interval=body.sse_ping_interval)
    return await envelope.respond(generation, "text_completion", body, choices.whole)
