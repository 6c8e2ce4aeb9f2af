"""Prompts to the model's output vectors, many to a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.overflow import overflow
from slotwise.server.tasks.prefill import prefill_all
from slotwise.server.tasks.prompts import RawPrompt, joined, raw_prompt, rendered_tokens
from slotwise.slots.client import current_client, serving
from slotwise.slots.request import Embed, Floats, LogprobQuery, Prefilled, Request, Usage
from slotwise.slots.tokens import MEDIA, TokenCache

T = TypeVar("T")

MOST_INPUTS = 16_384
_MOST_NUMBERS = 1 << 26  # in one reply
_QUEUED_AT_ONCE = 256  # each is a request to the scheduler, with a copy of its prompt
_INT16_RANGE = 32760
_ALWAYS_READ = 1 << 16  # characters of a text to be cut: some tokenisers drop any amount of white space


@dataclass(frozen=True, slots=True)
class Passage:
    text: str  # with an IMAGE_MARK for each image
    images: Sequence[Image] = ()


@dataclass(frozen=True, slots=True)
class Embeddings:
    vectors: list[Floats]  # one for each input; under `--pooling none`, a matrix with a row for each token
    tokens: int


@dataclass(frozen=True, slots=True)
class Truncation:
    """Asks that an input which is too long be cut, and not refused. Inputs with images are never cut."""

    most: int | None = None  # tokens, with the model's own markers; the model's limit holds too
    keep_end: bool = False

    def limit(self, runtime: Runtime) -> int:
        return min(self.most or longest_input(runtime), longest_input(runtime))

    def cut(self, items: Sequence[T], count: int) -> Sequence[T]:
        return items[max(0, len(items) - count) :] if self.keep_end else items[:count]

    def text(self, runtime: Runtime, text: str) -> str:
        """Enough of a text to fill the limit, so that the rest need not be tokenised."""
        return str(self.cut(text, max(_ALWAYS_READ, self.limit(runtime) * runtime.vocabulary.longest_piece)))


def refuse_unless_embedding(runtime: Runtime, pooled: bool = False) -> None:
    """`pooled` is for a reply that has room for only one vector an input."""
    if not runtime.purpose.embeds:
        raise RequestError(_how_to_embed(runtime), 501, "not_supported_error")
    if runtime.backend.pooling == "rank":
        message = "This server gives scores, not embeddings: use /v1/rerank, or an embedding model without --reranking"
        raise RequestError(message, 501, "not_supported_error")
    if pooled and runtime.backend.pooling == "none":
        remedy = (
            "put `pooling = mean` in its preset" if runtime.settings.behind_router else "start with `--pooling mean`"
        )
        raise RequestError(f"pooling is 'none', which gives a vector for each token: use /embeddings, or {remedy}")


def _how_to_embed(runtime: Runtime) -> str:
    """Without a pooling of its own, a model would give a vector for each token, which most routes cannot return."""
    if runtime.purpose.decision_type:
        return "This server does not support embeddings, as its model is a decision model: use an embedding model"
    pools = f"{runtime.model.architecture}.pooling_type" in runtime.model.metadata or runtime.settings.pooling
    flags = "--embeddings" if pools else "--embeddings --pooling mean"
    message = f"This server does not support embeddings. Start it with `{flags}`"
    if runtime.settings.behind_router:
        keys = "`embeddings = true`" + ("" if pools else " and `pooling = mean`")
        message += f"; on a router, name another model, or put {keys} in this one's section of --models-preset"
    return message


def embedding_prompts(
    runtime: Runtime, inputs: Sequence[RawPrompt | Passage], truncation: Truncation | None = None
) -> list[TokenCache]:
    prompts = []
    for index, item in enumerate(inputs):
        try:
            prompts.append(checked(runtime, _tokens(runtime, item, truncation)))
        except RequestError as error:
            raise naming(f"input {index}", error) from None
    rows = sum(map(len, prompts)) if runtime.backend.pooling == "none" else len(prompts)
    if rows * runtime.model.output_width > _MOST_NUMBERS:
        raise RequestError(f"the reply would hold more than {_MOST_NUMBERS:,} numbers: send fewer inputs at a time")
    return prompts


def _tokens(runtime: Runtime, item: RawPrompt | Passage, truncation: Truncation | None) -> TokenCache:
    if not isinstance(item, Passage):
        return _truncated(runtime, item, truncation) if truncation else raw_prompt(runtime, item).tokens
    tokens = rendered_tokens(runtime, item.text, item.images, counted=0)
    if runtime.vocabulary.adds_eos and runtime.vocabulary.eos >= 0:
        tokens.tokens.append(runtime.vocabulary.eos)
    return tokens


def _truncated(runtime: Runtime, parts: RawPrompt, truncation: Truncation) -> TokenCache:
    """The markers that open and close an input stay, since pooling often reads the model's output at one of them."""
    parts = [truncation.text(runtime, part) if isinstance(part, str) else part for part in parts]
    prompt = joined(runtime, parts, "prompt", add_special=True, parse_special=True)
    tokens, vocabulary, limit = prompt.tokens, runtime.vocabulary, truncation.limit(runtime)
    if len(tokens) <= limit or prompt.media:
        return prompt
    start, end = int(tokens[0] == vocabulary.bos), len(tokens) - (tokens[-1] in (vocabulary.eos, vocabulary.sep))
    if (room := limit - start - (len(tokens) - end)) < 1:
        raise RequestError(f"{limit} tokens leave no room for text beside the model's own markers")
    return TokenCache([*tokens[:start], *truncation.cut(tokens[start:end], room), *tokens[end:]])


def longest_input(runtime: Runtime) -> int:
    limits = runtime.limits
    return min(limits.window, limits.longest_span) if _needs_one_pass(runtime) else limits.window


def checked(runtime: Runtime, prompt: TokenCache) -> TokenCache:
    """The scheduler would refuse these too, but could not say which input is at fault."""
    if len(prompt) == 0:
        raise RequestError("it is empty")
    if len(prompt) > longest_input(runtime):
        raise overflow(runtime, len(prompt), one_pass=_needs_one_pass(runtime))
    return prompt


def naming(name: str, error: RequestError) -> RequestError:
    return RequestError(f"{name}: {error}", error.status, error.kind, error.field, **error.details)


async def read_vectors(
    runtime: Runtime, prompts: Sequence[TokenCache], owner: str = "", usages: list[Usage] | None = None
) -> list[Floats]:
    """A matrix for each prompt: one row if the model pools, otherwise a row for each token of text.

    The usage of each prompt is appended to `usages`.
    """
    vectors = []
    with serving(current_client()):  # its parts enter the queue as one request, also from Python
        for start in range(0, len(prompts), _QUEUED_AT_ONCE):
            requests = await runtime.prepare(_requests, runtime, prompts[start : start + _QUEUED_AT_ONCE], owner)
            results = await prefill_all(runtime, requests)
            vectors += await runtime.prepare(_matrices, results)
            if usages is not None:
                usages += [done.usage for done in results]
    return vectors


def _matrices(results: Sequence[Prefilled]) -> list[Floats]:
    return [np.stack([row.values for row in done.query_results], dtype=np.float32) for done in results]


def _needs_one_pass(runtime: Runtime) -> bool:
    """A causal model may take a prompt in pieces, unless the engine reads the first token of each."""
    return not runtime.limits.caches or runtime.backend.pooling == "cls"


def _requests(runtime: Runtime, prompts: Sequence[TokenCache], owner: str) -> list[Request]:
    pooled, one_pass = runtime.backend.pooling != "none", _needs_one_pass(runtime)
    averaged = runtime.backend.pooling == "mean" and not one_pass
    return [
        Request(
            prompt,
            Embed(pooled, averaged=averaged),
            () if pooled else [LogprobQuery(index, ()) for index, token in enumerate(prompt.tokens) if token != MEDIA],
            scope=(owner, "vectors"),
            unsplit_from=0 if one_pass else None,
            keep=None if pooled and not (one_pass or averaged) else 0,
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
