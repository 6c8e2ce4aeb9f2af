"""llama-server's own account of a reply: the result of /completion, and `__verbose` on OpenAI's routes."""

import math
from dataclasses import fields, replace
from functools import cache, partial
from typing import Annotated, Any, Self

import orjson
from pydantic import Field

from slotwise.server.api.common.logprobs import lazy_entries
from slotwise.server.api.common.options import GenerationBody, prompt_progress, timings
from slotwise.server.api.http.pieces import json_pieces, long_array
from slotwise.server.api.http.routing import Json
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.prompts import detokenize
from slotwise.server.tasks.replies import Delta, Event, Reply
from slotwise.slots.request import Finished, Generate, Prefilled, Progress, Usage
from slotwise.slots.sampling import Sampling

_STOP_TYPES = {"end": "eos", "stop": "word", "length": "limit", "window": "limit"}


class NativeBody(GenerationBody):
    return_tokens: bool = False
    response_fields: list[Annotated[str, Field(max_length=256)]] = Field(
        [], max_length=256, description="Only these fields; a slash reaches inside one"
    )


def sampler_settings(runtime: Runtime, sampling: Sampling, limit: int | None) -> Json:
    """With the defaults of the other settings that llama-server lists beside them."""
    return {field.name: getattr(sampling, field.name) for field in fields(sampling)} | {
        "seed": sampling.seed % 2**32,
        "logit_bias": list(map(_bias, sampling.logit_bias)),
        "n_keep": runtime.settings.keep or 0,
        "n_discard": 0,
        "n_probs": 0,
        "lora": [{"id": id, "scale": scale} for id, scale in enumerate(runtime.scheduler.adapters)],
        "reasoning_format": runtime.settings.reasoning_format,
        "speculative.types": ",".join(runtime.scheduler.draft_types) or "none",
        **dict.fromkeys(("stream", "timings_per_token", "post_sampling_probs", "backend_sampling"), False),
        **dict.fromkeys(("n_predict", "max_tokens"), -1 if limit is None else limit),
    }


def _bias(pair: tuple[int, float]) -> Json:
    return {"token": pair[0], "bias": pair[1] if math.isfinite(pair[1]) else None}


def _settings(generation: Generation, body: NativeBody) -> Json:
    request = generation.requests[0]
    assert isinstance(request.goal, Generate)
    sampling = generation.sampling
    settings = sampler_settings(generation.runtime, replace(sampling, logit_bias=()), request.goal.max_tokens)
    settings |= body.model_dump(include={"stream", "n_probs", "n_discard", "timings_per_token", "post_sampling_probs"})
    settings |= {
        "stop": request.goal.stop,
        "n_keep": settings["n_keep"] if body.n_keep is None else body.n_keep,
        "grammar": generation.options.grammar or "",
        "logit_bias": orjson.Fragment(b"".join(json_pieces(long_array(sampling.logit_bias, _bias)))),
    }
    if request.adapters is not None:
        settings["lora"] = [{"id": id, "scale": scale} for id, scale in enumerate(request.adapters)]
    return settings


def _prompt_text(generation: Generation, number: int) -> str:
    tokens = generation.requests[number * generation.options.n].prompt.tokens
    return detokenize(generation.runtime, [token for token in tokens if token >= 0])


class Summaries:
    """Describes each choice of one generation. What the choices share is built once."""

    def __init__(self, generation: Generation, body: NativeBody) -> None:
        self._generation = generation
        self._body = body
        self._settings = _settings(generation, body)
        self._prompt_text = cache(partial(_prompt_text, generation))
        self._usages: dict[int, Usage] = {}
        self._has_new_line: set[int] = set()

    @classmethod
    async def of(cls, generation: Generation, body: NativeBody) -> Self:
        return await generation.runtime.prepare(cls, generation, body)

    def whole(self, reply: Reply) -> Json:
        result = self._ending(reply.finished, "\n" in reply.text) | {"content": reply.text}
        if self._body.return_tokens:
            result["tokens"] = [sample.token for sample in reply.samples]
        if self._generation.options.logprobs is not None:
            result["completion_probabilities"] = lazy_entries(self._generation, reply.samples)
        return _only(result, self._body.response_fields)

    def chunk(self, event: Event) -> Json | None:
        """Give it every event of a stream, in order."""
        if isinstance(event, Prefilled):
            self._usages[event.index] = event.usage
            return None
        if isinstance(event, Progress):
            progress = {"prompt_progress": prompt_progress(event), "timings": timings(event.usage)}
            return _counts(event.index, event.usage) | progress
        if isinstance(event, Delta):
            return self._delta(event)
        return _only(self._ending(event, event.index in self._has_new_line), self._body.response_fields)

    def _delta(self, delta: Delta) -> Json:
        usage, text = self._usages[delta.index], delta.text
        chunk = _counts(delta.index, usage) | {"content": text, "tokens": [sample.token for sample in delta.samples]}
        if "\n" in text:
            self._has_new_line.add(delta.index)
        if self._body.timings_per_token:
            chunk["timings"] = timings(usage)
        if self._generation.options.logprobs is not None:
            chunk["completion_probabilities"] = lazy_entries(self._generation, delta.samples)
        return chunk

    def _ending(self, finished: Finished, has_new_line: bool) -> Json:
        runtime, usage = self._generation.runtime, finished.usage
        return _counts(finished.index, usage) | {
            "stop": True,
            "model": runtime.name,
            "generation_settings": self._settings,
            "prompt": self._prompt_text(finished.index // self._generation.options.n),
            "has_new_line": has_new_line,
            "truncated": finished.reason == "window" or usage.shifts > 0,
            "stop_type": _STOP_TYPES[finished.reason],
            "stopping_word": finished.stop_string,
            "tokens_cached": min(usage.prompt_tokens + max(0, usage.generated_tokens - 1), runtime.limits.window - 1),
            "timings": timings(usage),
        }


def _counts(index: int, usage: Usage) -> Json:
    return {
        "index": index,
        "content": "",
        "tokens": [],
        "stop": False,
        "id_slot": usage.slot,
        "tokens_predicted": usage.generated_tokens,
        "tokens_evaluated": usage.prompt_tokens,
    }


def _only(result: Json, paths: list[str]) -> Json:
    chosen = {}
    for path in paths:
        value: Any = result
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            chosen[path] = value
    return chosen if paths else result
