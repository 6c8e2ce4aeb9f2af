"""Prompts to the model's output vectors, many to a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.prefill import prefill_all
from slotwise.server.tasks.prompts import RawPrompt, raw_prompt, rendered_tokens, too_long
from slotwise.slots.request import Embed, Floats, LogprobQuery, Request, Usage
from slotwise.slots.tokens import MEDIA, TokenCache

MOST_INPUTS = 16_384
_MOST_NUMBERS = 1 << 26  # in one reply
_QUEUED_AT_ONCE = 256  # the queue is first come, first served, so a large request must leave gaps in it
_INT16_RANGE = 32760


@dataclass(frozen=True, slots=True)
class Passage:
    text: str  # with an IMAGE_MARK for each image
    images: Sequence[Image] = ()


@dataclass(frozen=True, slots=True)
class Embeddings:
    vectors: list[Floats]  # one for each input; under `--pooling none`, a matrix with a row for each token
    tokens: int


def embedding_prompts(runtime: Runtime, inputs: Sequence[RawPrompt | Passage]) -> list[TokenCache]:
    prompts = []
    for index, item in enumerate(inputs):
        try:
            prompts.append(checked(runtime, _tokens(runtime, item)))
        except RequestError as error:
            raise naming(f"input {index}", error) from None
    rows = sum(map(len, prompts)) if runtime.backend.pooling == "none" else len(prompts)
    if rows * runtime.model.output_width > _MOST_NUMBERS:
        raise RequestError(f"the reply would hold more than {_MOST_NUMBERS:,} numbers: send fewer inputs at a time")
    return prompts


def _tokens(runtime: Runtime, item: RawPrompt | Passage) -> TokenCache:
    if not isinstance(item, Passage):
        return raw_prompt(runtime, item).tokens
    tokens = rendered_tokens(runtime, item.text, item.images)
    if runtime.vocabulary.adds_eos and runtime.vocabulary.eos >= 0:
        tokens.tokens.append(runtime.vocabulary.eos)
    return tokens


def checked(runtime: Runtime, prompt: TokenCache) -> TokenCache:
    """The scheduler would refuse these too, but could not say which input is at fault."""
    limits = runtime.limits
    longest = min(limits.window, limits.longest_span) if _needs_one_pass(runtime) else limits.window
    if len(prompt) == 0:
        raise RequestError("it is empty")
    if len(prompt) > longest:
        raise too_long(len(prompt), longest)
    return prompt


def naming(name: str, error: RequestError) -> RequestError:
    return RequestError(f"{name}: {error}", error.status, error.kind, **error.details)


async def read_vectors(
    runtime: Runtime, prompts: Sequence[TokenCache], owner: str = "", usages: list[Usage] | None = None
) -> list[Floats]:
    """A matrix for each prompt: one row if the model pools, otherwise a row for each token of text.

    The usage of each prompt is appended to `usages`.
    """
    vectors = []
    for start in range(0, len(prompts), _QUEUED_AT_ONCE):
        requests = await runtime.prepare(_requests, runtime, prompts[start : start + _QUEUED_AT_ONCE], owner)
        for done in await prefill_all(runtime, requests):
            vectors.append(np.array([row.values for row in done.query_results], np.float32))
            if usages is not None:
                usages.append(done.usage)
    return vectors


def _needs_one_pass(runtime: Runtime) -> bool:
    """A causal model that is read at its last token, or at each, may take a prompt in pieces and from the cache."""
    return not runtime.limits.caches or runtime.backend.pooling in ("mean", "cls")


def _requests(runtime: Runtime, prompts: Sequence[TokenCache], owner: str) -> list[Request]:
    pooled, one_pass = runtime.backend.pooling != "none", _needs_one_pass(runtime)
    return [
        Request(
            prompt,
            Embed(pooled),
            () if pooled else [LogprobQuery(index, ()) for index, token in enumerate(prompt.tokens) if token != MEDIA],
            scope=(owner, "vectors"),
            unsplit_from=0 if one_pass else None,
            keep=None if pooled and not one_pass else 0,
        )
        for prompt in prompts
    ]


def normalized(rows: Floats, norm: int) -> Floats:
    """`norm` is llama-server's: -1 for none, 0 for the range of int16, or the p of a p-norm."""
    if norm < 0:
        return rows
    # Dividing by the largest entry first keeps a high power from overflowing.
    largest = np.abs(rows).max(axis=1, keepdims=True)
    unit = rows / np.where(largest > 0, largest, 1)
    scaled = unit * _INT16_RANGE if norm == 0 else unit / np.linalg.norm(unit, norm, 1, True).clip(min=1)
    return np.asarray(scaled, np.float32)
