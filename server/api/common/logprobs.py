"""Token probabilities in llama-server's form, which is also OpenAI's form for chat."""

import math
from collections.abc import Iterable, Iterator

from slotwise.server.api.http.routing import Json
from slotwise.server.tasks.generate import Generation
from slotwise.slots.request import SampledToken


def token_entries(generation: Generation, samples: Iterable[SampledToken]) -> list[Json]:
    return list(lazy_entries(generation, samples))


def lazy_entries(generation: Generation, samples: Iterable[SampledToken]) -> Iterator[Json]:
    """Each may hold a thousand alternatives. The first token of an echoed prompt has no probability, and gets null."""
    pieces = generation.runtime.vocabulary.pieces
    as_probability = generation.options.post_sampling_probs
    name = "prob" if as_probability else "logprob"

    def entry(token: int, logprob: float | None) -> Json:
        value = math.exp(logprob) if as_probability and logprob is not None else logprob
        piece = pieces[token]
        return {"id": token, "token": piece.decode(errors="ignore"), "bytes": list(piece), name: value}

    return (
        entry(sample.token, sample.logprobs.values[0] if sample.logprobs else None)
        | {f"top_{name}s": [entry(*ranked) for ranked in sample.logprobs.top] if sample.logprobs else []}
        for sample in samples
    )
