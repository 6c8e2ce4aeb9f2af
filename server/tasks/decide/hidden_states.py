"""What a model makes of a state, as vectors that a classifier can learn from. It takes one short pass."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from slotwise.server.decisions.questions import Query
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.lesson import Features
from slotwise.server.tasks.decide.wording import as_text
from slotwise.server.tasks.embed import Passage, embedding_prompts, read_vectors
from slotwise.server.tasks.overflow import overflow, refuse_if_hopeless
from slotwise.server.tasks.prefill import prefill_all
from slotwise.server.tasks.prompts import rendered_tokens
from slotwise.slots.client import current_client
from slotwise.slots.request import LayerQuery, LogprobQuery, Prefilled, Request, Score, Usage
from slotwise.slots.tokens import TokenCache

# Raise this whenever a prompt or a layer changes, so that stored features are computed again.
REVISION = 1

_SAMPLED_LOGITS = 1024
_WIDEST = 2048  # the time to fit a large lesson grows with the cube of this
_LEAST_LOGPROB = -200.0  # some models ban tokens with an infinite logit
_EARLY, _LATE = 3 / 8, 3 / 4  # as shares of the model's layers
_LAYER_SOURCES = ("late_layer", "early_mean", "late_mean")  # at the last token, and two means over the state's tokens


class HiddenStates(Protocol):
    sources: tuple[str, ...]  # the last is the one that best tells what a state is about

    async def read(self, query: Query, usages: list[Usage]) -> list[Features]:
        """For each question. The usage of each prompt is appended to `usages`."""


def hidden_states_of(runtime: Runtime) -> HiddenStates | None:
    if runtime.purpose.decision_type:  # it was trained on its own prompts, and its answers are what there is to read
        return None
    if runtime.purpose.generates:
        return ChatStates(runtime)
    return Embedding(runtime) if runtime.backend.pooling not in ("none", "rank") else None


class ChatStates:
    """Reads the model as it is about to answer in one word.

    The last hidden state is read through a fixed sample of the logits, which are a linear map of it. The engine would
    give the state itself only as an embedding, which takes another graph than chat does.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._has_layers = runtime.backend.layers.readable
        self.sources: tuple[str, ...] = ("last_layer", *_LAYER_SOURCES * self._has_layers)
        size = runtime.vocabulary.size
        self._sample = tuple(np.linspace(0, size - 1, min(size, _SAMPLED_LOGITS), dtype=int).tolist())

    async def read(self, query: Query, usages: list[Usage]) -> list[Features]:
        results = await prefill_all(self._runtime, await self._runtime.prepare(self._requests, query))
        usages += [result.usage for result in results]
        return [self._features(result, results[0]) for result in results]

    def _requests(self, query: Query) -> list[Request]:
        runtime, tokenizer, state = self._runtime, self._runtime.template.tokenizer, as_text(query.state)
        refuse_if_hopeless(runtime, len(state))
        opening = rendered_tokens(runtime, tokenizer.escape(f"Text: {state}", tags=True))
        state_rows = range(min(len(tokenizer.tokenize("Text:")), len(opening) - 1), len(opening))
        shared = len(opening) if len(query.questions) > 1 else 0
        early, late = (int(runtime.model.layers * depth) for depth in (_EARLY, _LATE))
        requests: list[Request] = []
        for question in query.questions:
            ending = f'\n{as_text(question.instructions)}\nAnswer in one word: "'
            refuse_if_hopeless(runtime, len(ending))
            prompt = TokenCache([*opening.tokens, *tokenizer.tokenize(tokenizer.escape(ending, tags=True), False)])
            if len(prompt) > runtime.limits.window:
                raise overflow(runtime, len(prompt))
            last = len(prompt) - 1
            layers = [LayerQuery(late, range(last, last + 1))]
            if not requests:  # the state's own rows are the same for every question, so the rest fork from this one
                layers += [LayerQuery(early, state_rows), LayerQuery(late, state_rows)]
            requests.append(
                Request(
                    prompt,
                    Score(tuple(layers) if self._has_layers else ()),
                    [LogprobQuery(last, self._sample)],
                    query.scope,
                    checkpoints=(shared,) if shared else (),
                    keep=shared,
                    priority=query.priority,
                )
            )
        return requests

    def _features(self, result: Prefilled, first: Prefilled) -> Features:
        logprobs = np.maximum(result.query_results[0].values, _LEAST_LOGPROB)
        return _named(self.sources, [logprobs - logprobs.mean(), *result.layer_sums[:1], *first.layer_sums[1:]])


class Embedding:
    """An embedding model reads the state alone."""

    sources: tuple[str, ...] = ("embedding",)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def read(self, query: Query, usages: list[Usage]) -> list[Features]:
        prompts = await self._runtime.prepare(self._prompts, query)
        [rows] = await read_vectors(self._runtime, prompts, current_client().owner, usages)
        return [_named(self.sources, rows) for _ in query.questions]

    def _prompts(self, query: Query) -> list[TokenCache]:
        return embedding_prompts(
            self._runtime, [Passage(self._runtime.template.tokenizer.escape(as_text(query.state)))]
        )


def _named(sources: Sequence[str], vectors: Sequence[np.ndarray] | np.ndarray) -> Features:
    """Only a vector's direction is kept, and only evenly spaced numbers of a very wide one."""
    narrow = [vector[:: math.ceil(len(vector) / _WIDEST)] for vector in vectors]
    units = [vector / max(float(np.linalg.norm(vector)), 1e-12) for vector in narrow]
    return {source: unit.astype(np.float16) for source, unit in zip(sources, units, strict=True)}
