"""Which features a lesson is learned from on this model, and reading them from its examples."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from slotwise.server.decisions.questions import Answer, Query, Question
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.calibration import keys_of
from slotwise.server.tasks.decide.hidden_states import REVISION, hidden_states_of
from slotwise.server.tasks.decide.learner import SCORES
from slotwise.server.tasks.decide.lesson import Features
from slotwise.server.tasks.decide.untaught import Untaught
from slotwise.slots.client import scope_of
from slotwise.slots.errors import Unservable

_AT_ONCE = 16
_FEW_OPTIONS = 16  # scoring more takes many times as long as the pass for the hidden states
_ENOUGH_FOR_EACH_OPTION = 4  # examples, on average, to do without the scores of many options


class FeatureReader:
    def __init__(self, runtime: Runtime, untaught: Untaught) -> None:
        self.hidden = hidden_states_of(runtime)
        self.topic = self.hidden.sources[-1] if self.hidden else None
        self.untaught = untaught

    def check_ready(self) -> None:
        if not (self.hidden or self.untaught.decides):
            message = "this model cannot be taught: use a chat model, a decision model, or embeddings with --pooling"
            raise RequestError(message, kind="not_supported_error")
        if not self.untaught.has_first_adapters:
            raise RequestError("lessons apply only while the adapters have the scales that they started with", 409)

    def id_for(self, question: Question) -> str:
        """Stands for all that the question's features depend on."""
        return f"{self.untaught.id_for(question)} {REVISION}"

    def sources(self, question: Question, examples: int | None = None) -> frozenset[str]:
        """For a lesson with so many examples; or those that it needs however many it gets."""
        options, hidden = len(keys_of(question)), self.hidden.sources if self.hidden else ()
        lacks_examples = examples is not None and examples < _ENOUGH_FOR_EACH_OPTION * options
        scored = self.untaught.decides and (options <= _FEW_OPTIONS or lacks_examples or not hidden)
        return frozenset([*hidden, *[SCORES] * scored])

    async def read(
        self,
        owner: str,
        question: Question,
        wanted: Mapping[str, tuple[Any, frozenset[str]]],
        describe: Callable[[str], str],
    ) -> AsyncIterator[dict[str, Features]]:
        """`wanted` has a state and its sources for each id. Gives a few at a time. `describe` names an id at fault."""
        query, ids = Query(None, [question], scope=scope_of(owner, "")), iter(wanted)

        async def read_one(id: str) -> Features:
            state, sources = wanted[id]
            try:
                return await self._read(replace(query, state=state), sources)
            except (RequestError, Unservable) as error:
                if isinstance(error, RequestError) and "n_ctx" not in error.details:
                    raise
                raise RequestError(f"{describe(id)}: {error}", param=describe(id)) from None

        while group := list(islice(ids, _AT_ONCE)):
            found = {}
            # Every request must have ended before an error is raised, which may close the model.
            for id, one in zip(group, await asyncio.gather(*map(read_one, group), return_exceptions=True), strict=True):
                if isinstance(one, BaseException):
                    raise one
                found[id] = one
            self.check_ready()
            yield found

    async def _read(self, query: Query, sources: frozenset[str]) -> Features:
        [question], features = query.questions, {}
        if self.hidden and sources - {SCORES}:
            [features] = await self.hidden.read(query, [])
        if SCORES in sources:
            features |= option_scores(question, (await self.untaught.decide(query)).answers[question.id])
        return features


def option_scores(question: Question, answer: Answer) -> Features:
    logs = np.log([max(answer.probabilities[key], 1e-30) for key in keys_of(question)])
    return {SCORES: (logs - logs.mean()).astype(np.float16)}
