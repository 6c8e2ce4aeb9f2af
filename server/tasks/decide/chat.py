"""Decisions from an ordinary chat model."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.cloze import Caller, Cloze, Frame, fill
from slotwise.server.tasks.decide.correction import Matrix, softmax
from slotwise.server.tasks.decide.methods import Method, method_for
from slotwise.server.tasks.decide.questions import Answer, Query, Question, Verdict, default_answer
from slotwise.server.tasks.decide.wording import Wording, as_text, wording_of

_LETTERS_FROM_PARAMETERS = 1_500_000_000  # smaller models pick letters at random
_REMEMBERED_PRIORS = 4096


@dataclass(slots=True)
class _Prior:
    references: Matrix | None = None
    computing: asyncio.Lock = field(default_factory=asyncio.Lock)  # if its caller leaves, the next takes over


@dataclass(frozen=True, slots=True)
class _Asking:
    """One question, ready for the engine."""

    question: Question
    wording: Wording
    digest: bytes
    method: Method
    clozes: list[Cloze]


class ChatDecider:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.method = runtime.settings.decision_method
        if self.method == "auto":
            self.method = "letters" if runtime.model.parameters >= _LETTERS_FROM_PARAMETERS else "words"
        self._priors: OrderedDict[Hashable, _Prior] = OrderedDict()  # least recently used first

    async def decide(self, query: Query) -> Verdict:
        runtime = self._runtime
        caller = Caller(query.scope, runtime.scheduler.adapters, query.priority)
        askings = await runtime.prepare(self._prepare, query)
        clozes = [cloze for asking in askings for cloze in asking.clozes]
        await fill(runtime, clozes, caller)
        # One prior at a time, so that a client that times out and retries finds the earlier ones done.
        answers = {asking.question.id: _answer(asking, await self._references(asking, caller)) for asking in askings}
        return Verdict(answers, sum(cloze.length for cloze in clozes), sum(cloze.cached for cloze in clozes))

    def _prepare(self, query: Query) -> list[_Asking]:
        if query.state is None:
            raise RequestError("state: must not be null")
        wordings = [wording_of(question) for question in query.questions]
        frame = Frame(self._runtime, as_text(query.state), query.images)
        askings = []
        for question, wording in zip(query.questions, wordings, strict=True):
            method = method_for(self.method, wording)
            clozes = [Cloze(self._runtime, frame, blank) for blank in method.blanks]
            askings.append(_Asking(question, wording, hashlib.sha256(repr(wording).encode()).digest(), method, clozes))
        return askings

    async def _references(self, asking: _Asking, caller: Caller) -> Matrix:
        runtime, method = self._runtime, asking.method
        if not method.reference_states:
            return np.empty(0)
        key = (caller.scope, caller.adapters, asking.digest)
        prior = self._priors.setdefault(key, _Prior())
        self._priors.move_to_end(key)
        if len(self._priors) > _REMEMBERED_PRIORS:
            self._priors.popitem(last=False)
        async with prior.computing:
            if prior.references is None:
                # Equal states are computed once, so that rounding cannot tell apart options that read the same.
                clozes = await runtime.prepare(
                    lambda: {
                        text: Cloze(runtime, Frame(runtime, text), method.blanks[0])
                        for text in dict.fromkeys(method.reference_states)
                    }
                )
                await fill(runtime, list(clozes.values()), caller)
                prior.references = np.array([clozes[text].scores for text in method.reference_states])
            return prior.references


def _answer(asking: _Asking, references: Matrix) -> Answer:
    question = asking.question
    shares = softmax(asking.method.evidence([cloze.scores for cloze in asking.clozes], references))
    by_key = {option.key: float(share) for option, share in zip(asking.wording.options, shares, strict=True)}
    return default_answer(
        question, {key: by_key[key] for key in question.criteria} if question.kind == "choice" else by_key
    )
