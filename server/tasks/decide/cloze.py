"""How likely a chat model finds each way to end an answer, as in a cloze (fill-in-the-blank) test.

    user:       Text: <state>  Question: <question>
    assistant:  Answer: <ending>

A Frame is this prompt with its state, a Blank is a question with its endings, and a Cloze puts the two together.
The state is computed once, however many questions and endings there are.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from slotwise.server.conversation import IMAGE_MARK, Conversation, Image, Message
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.correction import Matrix
from slotwise.server.tasks.overflow import overflow
from slotwise.server.tasks.prefill import prefill_all
from slotwise.server.tasks.prompts import refuse_if_hopeless, rendered_tokens
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.request import LogprobQuery, Request, Score, Usage
from slotwise.slots.tokens import TokenCache

_QUESTION_GOES_HERE = "ZQXJ"
_WAVE = 128  # requests queued at once: each holds a copy of the state
MAX_ENDING_TOKENS = 250_000  # in one decision; each is a node of a tree


@dataclass(frozen=True, slots=True)
class Caller:
    scope: Hashable
    adapters: tuple[float, ...]
    priority: int


@dataclass(frozen=True, slots=True)
class Blank:
    """A question, and the endings that could fill the blank after "Answer:"."""

    question: str
    endings: tuple[str, ...]


@dataclass(slots=True)
class _Node:
    """A token in the tree of endings. Endings that begin alike share their first nodes."""

    following: dict[int, _Node] = field(default_factory=dict)
    logprob: float = 0.0  # of the whole path to here


class Frame:
    """The prompt on either side of a question. Making one, or a Cloze, runs the tokeniser."""

    def __init__(self, runtime: Runtime, state: str, images: Sequence[Image] = ()) -> None:
        refuse_if_hopeless(runtime, len(state))
        asked = Message("user", f"{IMAGE_MARK * len(images)}Text: {state}{_QUESTION_GOES_HERE}", images=tuple(images))
        conversation = Conversation([asked, Message("assistant", "Answer:")], continues=True, thinking=False)
        opening, found, self.closing = runtime.template.render(conversation).rpartition(_QUESTION_GOES_HERE)
        if not found:
            raise RequestError("the model's chat template leaves out the user's message")
        self.opening = rendered_tokens(runtime, opening, images)


class Cloze:
    """One blank about one state. `fill` gives it its scores."""

    def __init__(self, runtime: Runtime, frame: Frame, blank: Blank, room: int = MAX_ENDING_TOKENS) -> None:
        """`room` is how many tokens its endings may have in all."""
        stop_if_abandoned()
        refuse_if_hopeless(runtime, len(blank.question) + max(map(len, blank.endings)))
        tokenizer = runtime.template.tokenizer
        question = tokenizer.escape(f"\n\nQuestion: {blank.question}", tags=True) + frame.closing
        endings = [tokenizer.continuation(f" {ending}") for ending in blank.endings]
        self.opening = frame.opening
        self.question = tokenizer.tokenize(question, add_bos=False)
        self.length = len(self.opening) + len(self.question)
        self.cached = 0
        self.shared = len(self.opening)  # how much of the prompt another cloze repeats
        if (longest := self.length + max(map(len, endings)) - 1) > runtime.limits.window:
            raise overflow(runtime, longest)
        self.ending_tokens = sum(map(len, endings))
        if self.ending_tokens > room:
            raise RequestError(f"the options of all the questions pass the limit of {MAX_ENDING_TOKENS:,} tokens")
        self._root = _Node()
        self._ends = [self._add(ending) for ending in endings]

    @property
    def scores(self) -> Matrix:
        """The log-probability of each ending."""
        return np.array([node.logprob for node in self._ends])

    def prompt(self) -> TokenCache:
        """Up to the blank."""
        prompt = self.opening.copy()
        prompt.tokens.extend(self.question)
        return prompt

    def _add(self, ending: list[int]) -> _Node:
        node = self._root
        for token in ending:
            node = node.following.setdefault(token, _Node())
        return node

    def requests(self, caller: Caller) -> Iterator[tuple[Request, list[_Node]]]:
        """Each follows one branch of the tree, and reads what may follow each node on the way."""
        branches: list[tuple[list[int], _Node]] = [([], self._root)]
        while branches:
            path, node = branches.pop()
            nodes = [node]
            while unfinished := [(token, child) for token, child in node.following.items() if child.following]:
                branches += [([*path, token], child) for token, child in unfinished[1:]]
                token, node = unfinished[0]
                path.append(token)
                nodes.append(node)
            yield self._request(path, nodes, caller, forked=bool(branches)), nodes

    def _request(self, path: list[int], nodes: list[_Node], caller: Caller, forked: bool) -> Request:
        prompt = self.prompt()
        prompt.tokens.extend(path)
        queries = [
            LogprobQuery(index, tuple(node.following)) for index, node in enumerate(nodes, len(prompt) - len(nodes))
        ]
        # The state is worth keeping for later; the question only while other branches have yet to fork from it.
        kept = (len(self.opening), self.length) if forked else (len(self.opening),)
        return Request(
            prompt,
            Score(),
            queries,
            caller.scope,
            checkpoints=kept,
            keep=max(kept[-1], self.shared),
            adapters=caller.adapters,
            priority=caller.priority,
        )


def _mark_shared(clozes: Sequence[Cloze]) -> None:
    """Where questions about one state begin alike, the first to run must leave that part cached for the others."""
    for one, other in itertools.pairwise(sorted(clozes, key=lambda cloze: cloze.question)):
        if one.opening is other.opening:
            same = TokenCache(one.question).common_prefix(TokenCache(other.question), len(one.question))
            other.shared = len(one.opening) + same
            one.shared = max(one.shared, other.shared)


async def fill(runtime: Runtime, clozes: Sequence[Cloze], caller: Caller) -> list[Usage]:
    usages = []
    _mark_shared(clozes)
    pending = ((cloze, *branch) for cloze in clozes for branch in cloze.requests(caller))
    while wave := list(itertools.islice(pending, _WAVE)):
        results = await prefill_all(runtime, [request for _, request, _ in wave])
        for (cloze, request, nodes), result in zip(wave, results, strict=True):
            usages.append(result.usage)
            if request.queries[0].index < cloze.length:  # the branch that computed the question
                cloze.cached = result.usage.cached_tokens
            for node, found in zip(nodes, result.query_results, strict=True):
                for child, logprob in zip(node.following.values(), found.values, strict=True):
                    child.logprob = node.logprob + float(logprob)
    return usages
