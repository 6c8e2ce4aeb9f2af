"""/v1/completions"""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fastapi import Response

from slotwise.server.api.common.logprobs import token_entries
from slotwise.server.api.common.options import Prompts, TopCount, split_prompts
from slotwise.server.api.dialects.openai import envelope
from slotwise.server.api.http.routing import Context, Json, Loaded, json_reply, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.tasks import generate
from slotwise.server.tasks.replies import Delta, Event
from slotwise.slots.request import LogprobResult, Prefilled, Progress, SampledToken

router = new_router("OpenAI")


class TextBody(envelope.CompletionBody):
    prompt: Prompts
    logprobs: TopCount | None = None
    echo: bool = False


class _Choice:
    """Formats one choice piece by piece, keeping count of where in its text each token starts."""

    def __init__(self, generation: generate.Generation, index: int, echoed: Sequence[str | int] | None) -> None:
        self._generation = generation
        self._index = index
        self._echoed = echoed
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._offset = 0

    def echo(self, query_results: Sequence[LogprobResult]) -> tuple[str, list[SampledToken]]:
        if self._echoed is None:
            return "", []
        vocabulary = self._generation.runtime.vocabulary
        tokens = self._generation.requests[self._index].prompt.tokens
        data = b"".join(part.encode() if isinstance(part, str) else vocabulary.pieces[part] for part in self._echoed)
        # What the tokeniser put first, a BOS or a space, is no part of the text.
        self._offset = min(0, len(data) - sum(len(vocabulary.pieces[token]) for token in tokens))
        samples = [SampledToken(token, found) for token, found in zip(tokens, [None, *query_results], strict=False)]
        return data.decode(errors="replace"), samples

    def as_json(self, text: str, samples: list[SampledToken], reason: str | None = None) -> Json:
        wanted = self._generation.options.logprobs is not None
        logprobs = self._logprobs(token_entries(self._generation, samples)) if wanted else None
        finish_reason = reason and envelope.FINISH_REASONS[reason]
        return {"index": self._index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason}

    def _logprobs(self, entries: list[Json]) -> Json:
        if self._generation.options.post_sampling_probs:
            return {"content": entries}
        offsets = []
        for entry in entries:
            offsets.append(max(0, self._offset))
            self._offset += len(self._decoder.decode(bytes(entry["bytes"])))
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [_alternatives(entry) for entry in entries],
            "text_offset": offsets,
            "content": entries,
        }


def _alternatives(entry: Json) -> dict[str, float] | None:
    """The likeliest tokens and, as OpenAI has it, always the actual one."""
    if entry["logprob"] is None:
        return None
    alternatives: dict[str, float] = {}
    for other in [*entry["top_logprobs"], entry]:
        alternatives.setdefault(other["token"], other["logprob"])
    return alternatives


@router.post("/v1/completions")
async def completions(body: TextBody, runtime: Loaded, context: Context) -> Response:
    prompts = split_prompts(body.prompt)
    options = body.options(context.owner, body.logprobs)
    options = replace(options, prompt_logprobs=body.echo and options.logprobs is not None)
    generation = context.track(await generate.complete(runtime, prompts, options))
    choices = [
        _Choice(generation, index, prompts[index // options.n] if body.echo else None)
        for index in range(len(generation.requests))
    ]

    def pieces(event: Event) -> Iterator[Json]:
        choice = choices[event.index]
        if isinstance(event, Prefilled):
            if body.echo:
                yield choice.as_json(*choice.echo(event.query_results))
        elif isinstance(event, Progress):
            yield choice.as_json("", [])
        elif not isinstance(event, Delta):
            yield choice.as_json("", [], event.reason)
        elif event.text or options.logprobs is not None:
            yield choice.as_json(event.text, event.samples)

    if body.stream:
        return EventStream(envelope.chunks(generation, "text_completion", body, pieces))
    replies = await generation.replies()
    results = []
    for choice, reply in zip(choices, replies, strict=True):
        text, samples = choice.echo(reply.prompt_logprobs)
        results.append(choice.as_json(text + reply.text, samples + reply.samples, reply.finished.reason))
    return json_reply(envelope.whole(generation, "text_completion", results, [reply.finished for reply in replies]))
