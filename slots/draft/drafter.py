"""Adds to a step the drafts that are expected to pay for their rows."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate, takewhile

import numpy as np

from slotwise.slots.cost import TILE, CostCurve, Shape
from slotwise.slots.draft.catch_up import CatchUp
from slotwise.slots.draft.ngrams import Belief, Corpus, Guesser, first_beliefs
from slotwise.slots.job import Job
from slotwise.slots.policy import Drafting
from slotwise.slots.request import Generate
from slotwise.slots.step import ModelDraft, Span, SpanResult
from slotwise.slots.tokens import TokenCache

_LEAST_CHANCE = 0.04  # no row is cheap enough for a guess less likely than this
_LEAST_GAIN = 1.04  # the curve is not surer than this, and a draft costs a return to the loop
_LONGEST_MODEL_DRAFT = 16
_REMEMBERED_TOKENS = 16384  # of each owner's earlier replies
_REMEMBERED_OWNERS = 16
_SEPARATOR = -1


@dataclass(slots=True)
class _Offer:
    span: Span
    job: Job
    chances: list[float]
    tokens: list[int] | None  # None: the draft model is to write them
    fixed: bool  # a flag set its length
    taken: int = 0


def _may_draft(span: Span) -> bool:
    """Text that a grammar forces ends a draft, and where it has just done so it usually does again."""
    return span.sampler is not None and len(span.content) == 1


def _before_the_end(tokens: list[int], goal: Generate) -> list[int]:
    """The token that ends a reply needs no row, and nor does any after it."""
    tokens = list(takewhile(lambda token: token not in goal.end_tokens, tokens))
    if not (goal.stop and tokens):
        return tokens
    pieces = [goal.pieces[token] for token in tokens]
    text, stops = b"".join(pieces), [stop.encode() for stop in goal.stop if stop]
    end = min((text.index(stop) + len(stop) for stop in stops if stop in text), default=len(text) + 1)
    return tokens[: bisect_left(list(accumulate(map(len, pieces))), end)]


class Drafter:
    def __init__(self, settings: Drafting, curve: CostCurve, longest: int | None = None) -> None:
        self._longest = longest  # draft that the model's memory can take back
        self._settings = settings
        self._curve = curve
        self._beliefs = first_beliefs()
        self._guessers: dict[Job, Guesser] = {}
        self._earlier: dict[Hashable, Corpus] = {}  # by scope, least recently used first
        self._model_belief = Belief(0.7, 20, 0.995)
        self._model_beliefs: dict[Job, Belief] = {}
        self._model_seconds = 0.0  # for one token; zero until it has been tried
        self._catch_up = CatchUp(curve)

    def add_drafts(self, spans: list[tuple[Job, Span]], shape: Shape, spare_rows: int) -> None:
        offers = [offer for job, span in spans if _may_draft(span) and (offer := self._offer(job, span))]
        for offer in offers:
            if offer.fixed:
                offer.taken = min(len(offer.chances), spare_rows)
                spare_rows -= offer.taken
        if not self._curve.is_stale(shape.rows) and (free := [offer for offer in offers if not offer.fixed]):
            saving = self._weigh(free, shape, len(spans), min(spare_rows, TILE - 1)) / len(free)
            for offer in free:
                by_model = offer.tokens is None and offer.taken > 0 and not self._settings.head
                if by_model and not self._catch_up.is_due(offer.job, offer.span.sequence, saving, self._model_seconds):
                    offer.taken = 0
        for offer in offers:
            if offer.taken >= max(1, self._settings.minimum):
                if offer.tokens is None:
                    offer.span.model_draft = ModelDraft(offer.job.tokens.tokens[:], offer.taken)
                else:
                    offer.span.draft = offer.tokens[: offer.taken]

    def _offer(self, job: Job, span: Span) -> _Offer | None:
        settings, goal = self._settings, job.goal
        assert goal
        longest = job.room_ahead if self._longest is None else min(job.room_ahead, self._longest)
        offer = None
        if settings.ngrams and longest > 0:
            length = settings.length if settings.ngram_length is None else settings.ngram_length
            count, least = (TILE - 1, _LEAST_CHANCE) if length is None else (length, 0.0)
            tokens, chances = self._guesser(job).guesses(min(count, longest), least)
            if tokens := _before_the_end(tokens, goal):
                offer = _Offer(span, job, chances[: len(tokens)], tokens, length is not None)
        if settings.model and longest > 0 and not job.tokens.media:
            if job not in self._model_beliefs:
                self._model_belief.record(True)  # a little optimism, or a model once given up is never tried again
                self._model_beliefs[job] = self._model_belief.for_one_reply()
            chance = self._model_beliefs[job].chance
            if offer is None or offer.chances[0] < chance / 2:  # its guesses are better, but not free
                count = min(longest, _LONGEST_MODEL_DRAFT if settings.length is None else settings.length)
                offer = _Offer(span, job, [chance**n for n in range(1, count + 1)], None, settings.length is not None)
        return offer

    def _weigh(self, offers: list[_Offer], shape: Shape, streams: int, spare_rows: int) -> float:
        """Take the likeliest rows first, as many as give the most tokens a second. Returns the seconds saved."""
        rows = sorted(((chance, offer) for offer in offers for chance in offer.chances), key=lambda row: -row[0])
        rows = rows[: max(0, spare_rows)]
        added = np.arange(len(rows) + 1)
        tokens = np.cumsum([streams, *(chance for chance, _ in rows)])
        attention = np.cumsum([shape.attention, *(len(offer.job.tokens) for _, offer in rows)])
        seconds = self._curve.predict(shape.rows + added, attention, shape.outputs + added)
        if self._settings.model:
            seconds += self._model_seconds * np.cumsum([0, *(offer.tokens is None for _, offer in rows)])
        seconds[0] = seconds.min()  # if more rows seem quicker than fewer, that is no merit of the draft
        speed = tokens / seconds
        best = int(speed.argmax())
        for _, offer in rows[:best] if speed[best] > _LEAST_GAIN * speed[0] else ():
            offer.taken += 1
        return float(tokens[best] / speed[0] - seconds[best])

    def patience(self, job: Job) -> int:
        """Tokens that may pass without a look for a draft. A copy tends to resume soon after it breaks off."""
        guesser = self._guessers.get(job)
        return guesser.since_copying // 2 if guesser else job.room_ahead

    def _guesser(self, job: Job) -> Guesser:
        if job not in self._guessers:
            earlier = self._earlier.get(job.request.scope) or self._corpus([])
            self._guessers[job] = Guesser(self._corpus(job.tokens.tokens.tolist()), earlier, self._beliefs)
        return self._guessers[job]

    def _corpus(self, tokens: list[int]) -> Corpus:
        return Corpus(tokens, self._settings.ngram_size, self._settings.ngram_hits)

    def learn(self, job: Job, span: Span, result: SpanResult) -> None:
        if guesser := self._guessers.get(job):
            for sample in result.samples:
                guesser.follow(sample.token)
        if span.model_draft:
            if not self._settings.head:
                read = TokenCache(span.model_draft.history)
                read.tokens.extend(sample.token for sample in result.samples[: result.accepted])
                self._catch_up.note_read(job, span.sequence, read)
            for index in range(min(result.drafted, result.accepted + 1)):
                self._model_belief.record(index < result.accepted)
                self._model_beliefs[job].record(index < result.accepted)

    def learn_model_cost(self, seconds_a_token: float) -> None:
        self._model_seconds += (0.2 if self._model_seconds else 1) * (seconds_a_token - self._model_seconds)

    def finish(self, job: Job) -> None:
        """Forget the job, but for its reply, which its owner's later requests may repeat."""
        self._model_beliefs.pop(job, None)
        self._catch_up.forget(job)
        guesser = self._guessers.pop(job, None)
        if not guesser or not job.usage.generated_tokens:
            return
        earlier = self._earlier.pop(job.request.scope, None) or self._corpus([])
        earlier.tokens.extend([*guesser.own.tokens[-job.usage.generated_tokens :], _SEPARATOR])
        if len(earlier.tokens) > _REMEMBERED_TOKENS:
            earlier = self._corpus(earlier.tokens[-_REMEMBERED_TOKENS // 2 :].tolist())
        self._earlier[job.request.scope] = earlier
        if len(self._earlier) > _REMEMBERED_OWNERS:
            del self._earlier[next(iter(self._earlier))]
