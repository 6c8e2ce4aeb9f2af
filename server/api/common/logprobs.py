"""Token probabilities in llama-server's form, which is also OpenAI's form for chat."""

import math
from collections.abc import Iterable

from slotwise.server.api.http.routing import Json
from slotwise.server.tasks.generate import Generation
from slotwise.slots.request import Pick


def token_entries(generation: Generation, picks: Iterable[Pick]) -> list[Json]:
    """A pick without a reading, which is the first token of an echoed prompt, gets null."""
    pieces = generation.runtime.vocabulary.pieces
    as_probability = generation.options.post_sampling_probs
    name = "prob" if as_probability else "logprob"

    def entry(token: int, logprob: float | None) -> Json:
        value = math.exp(logprob) if as_probability and logprob is not None else logprob
        piece = pieces[token]
        return {"id": token, "token": piece.decode(errors="ignore"), "bytes": list(piece), name: value}

    return [
        entry(pick.token, pick.reading.values[0] if pick.reading else None)
        | {f"top_{name}s": [entry(*ranked) for ranked in pick.reading.top] if pick.reading else []}
        for pick in picks
    ]
