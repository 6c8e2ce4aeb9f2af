"""Decisions from an ordinary chat model."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from slotwise.server.decisions.questions import Answer, Query, Question, Verdict, default_answer
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.cloze import MAX_ENDING_TOKENS, Caller, Cloze, Frame, fill
from slotwise.server.tasks.decide.correction import Matrix, softmax
from slotwise.server.tasks.decide.methods import METHODS, REVISION, Method, default_method, method_for
from slotwise.server.tasks.decide.wording import Wording, as_text, wording_of
from slotwise.slots.client import current_client
from slotwise.slots.request import Usage
from slotwise.slots.tokens import TokenCache

_REMEMBERED_PRIORS = 4096
_PRIORS_AT_ONCE = 16  # are tokenised together; this bounds their memory


@dataclass(slots=True, eq=False)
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
        self._kept: dict[Wording, str] = {}  # methods that calibrations were fitted to
        self._priors: OrderedDict[Hashable, _Prior] = OrderedDict()  # least recently used first

    def method_of(self, question: Question) -> str:
        """The method that answers the question, with its revision, such as "words/1"."""
        return f"{self._method_name(wording_of(question))}/{REVISION}"

    def keep_method(self, question: Question, method: str) -> bool:
        """Answer the question by a calibration's method. False if the flag names another, or it no longer exists."""
        name, _, revision = method.partition("/")
        if name not in METHODS or revision != str(REVISION) or self.method not in ("auto", name):
            return False
        return self._kept.setdefault(wording_of(question), name) == name

    def _method_name(self, wording: Wording) -> str:
        if self.method != "auto":
            return self.method
        return self._kept.get(wording) or default_method(wording, self._runtime.model.parameters)

    async def decide(self, query: Query) -> Verdict:
        runtime = self._runtime
        caller = Caller(query.scope, runtime.scheduler.adapters, query.priority)
        askings = await runtime.prepare(self._prepare, query)
        clozes = [cloze for asking in askings for cloze in asking.clozes]
        usages = await fill(runtime, clozes, caller)
        answers = {}
        for start in range(0, len(askings), _PRIORS_AT_ONCE):
            group = askings[start : start + _PRIORS_AT_ONCE]
            for asking, references in zip(group, await self._references(group, caller, usages), strict=True):
                answers[asking.question.id] = _answer(asking, references)
        return Verdict(answers, sum(cloze.length for cloze in clozes), sum(cloze.cached for cloze in clozes), usages)

    def first_prompt(self, query: Query) -> TokenCache:
        return self._prepare(query)[0].clozes[0].prompt()

    def _prepare(self, query: Query) -> list[_Asking]:
        if query.state is None:
            raise RequestError("state: must not be null")
        wordings = [wording_of(question) for question in query.questions]
        frame = Frame(self._runtime, as_text(query.state), query.images)
        askings, room = [], MAX_ENDING_TOKENS
        for question, wording in zip(query.questions, wordings, strict=True):
            method = method_for(self._method_name(wording), wording)
            clozes = [Cloze(self._runtime, frame, blank, room) for blank in method.blanks]
            room -= clozes[0].ending_tokens
            askings.append(_Asking(question, wording, hashlib.sha256(repr(wording).encode()).digest(), method, clozes))
        return askings

    async def _references(self, askings: list[_Asking], caller: Caller, usages: list[Usage]) -> list[Matrix]:
        """Each question's scores on its reference states, computed unless they are remembered."""
        priors = [self._prior(asking, caller) for asking in askings]
        unknown = {prior: ask.method for prior, ask in zip(priors, askings, strict=True) if prior.references is None}
        prepared = await self._runtime.prepare(self._reference_clozes, unknown.values()) if unknown else []
        stopwatch = current_client().stopwatch
        # One prior at a time, so that a client that times out and retries finds the earlier ones done.
        for (prior, method), clozes in zip(unknown.items(), prepared, strict=True):
            stopwatch.enter("queue")  # another request may be computing it
            async with prior.computing:
                stopwatch.enter("reply")
                if prior.references is None:
                    usages += await fill(self._runtime, list(clozes.values()), caller)
                    prior.references = np.array([clozes[text].scores for text in method.reference_states])
        return [prior.references for prior in priors if prior.references is not None]

    def _prior(self, asking: _Asking, caller: Caller) -> _Prior:
        if not asking.method.reference_states:
            return _Prior(np.empty(0))
        key = (caller.scope, caller.adapters, asking.digest)
        prior = self._priors.setdefault(key, _Prior())
        self._priors.move_to_end(key)
        if len(self._priors) > _REMEMBERED_PRIORS:
            self._priors.popitem(last=False)
        return prior

    def _reference_clozes(self, methods: Iterable[Method]) -> list[dict[str, Cloze]]:
        """By state. Equal states are computed once, so that rounding cannot tell apart options that read the same."""
        frame = cache(partial(Frame, self._runtime))
        return [
            {text: Cloze(self._runtime, frame(text), method.blanks[0]) for text in method.reference_states}
            for method in methods
        ]


def _answer(asking: _Asking, references: Matrix) -> Answer:
    question = asking.question
    shares = softmax(asking.method.evidence([cloze.scores for cloze in asking.clozes], references))
    by_key = {option.key: float(share) for option, share in zip(asking.wording.options, shares, strict=True)}
    return default_answer(
        question, {key: by_key[key] for key in question.criteria} if question.kind == "choice" else by_key
    )
