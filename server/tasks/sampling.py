"""A request's sampler settings, checked against the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.options import Options
from slotwise.server.tasks.prompts import checked_token
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.sampling import Sampling

MAX_BIASES = 300_000  # more than any vocabulary has tokens
_LARGEST_BIAS = 1e6


def sampling_of(runtime: Runtime, options: Options) -> Sampling:
    try:
        sampling = runtime.sampling.updated(options.sampling)
    except ValueError as error:
        raise RequestError(str(error)) from None
    if options.logit_bias is None:
        return sampling
    return replace(sampling, logit_bias=_by_token(runtime, options.logit_bias))


def _by_token(runtime: Runtime, biases: Sequence[tuple[int | str, float]]) -> tuple[tuple[int, float], ...]:
    if sum(max(1, len(key)) if isinstance(key, str) else 1 for key, _ in biases) > MAX_BIASES:
        raise RequestError(f"logit_bias holds more than the limit of {MAX_BIASES:,} token ids and characters")
    totals: dict[int, float] = {}
    for key, bias in biases:
        stop_if_abandoned()
        bounded = -math.inf if bias < -_LARGEST_BIAS else min(bias, _LARGEST_BIAS)
        for token in runtime.vocabulary.tokenize(key) if isinstance(key, str) else [key]:
            totals[token] = totals.get(checked_token(runtime, token, "logit_bias"), 0.0) + bounded
    return tuple(totals.items())
