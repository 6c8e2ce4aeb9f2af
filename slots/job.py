"""A request in flight: its tokens so far, and the events that its progress causes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from slotwise.slots.request import (
    Embed,
    Finished,
    FinishReason,
    Floats,
    Generate,
    LayerQuery,
    LogprobQuery,
    LogprobResult,
    Output,
    Prefilled,
    Progress,
    Request,
    SampledToken,
    Scope,
    Score,
    Usage,
)
from slotwise.slots.stats import Stats
from slotwise.slots.status import TRANSITIONS, Status
from slotwise.slots.step import Span, SpanResult
from slotwise.slots.stops import Indentation, ReplyText
from slotwise.slots.submission import Submission
from slotwise.slots.tokens import TokenCache

_HEAD_START = 60.0  # the most seconds of waiting that a priority is worth, so that no one starves
_ids = count()


@dataclass(slots=True, eq=False)
class Turn:
    """One request of a conversation. It is shared by the checkpoints that the request leaves."""

    history: range
    likely_from: int = 0  # of the checkpoints inside the history, an edit or another question mostly needs the last two
    continued: bool = False  # a later turn has started from it


class Job:
    def __init__(
        self,
        request: Request,
        index: int,
        submission: Submission,
        window: int,
        adapters: tuple[float, ...],
        stats: Stats,
    ) -> None:
        self.id = next(_ids)
        self.request = request
        self.submission = submission
        self.adapters = adapters if request.adapters is None else request.adapters
        self.scope: Scope = (request.scope, self.adapters)
        self.goal = request.goal if isinstance(request.goal, Generate) else None
        self.owner = submission.owner
        self.checkpoints = set(request.checkpoints)
        self.turn = Turn(request.history) if request.history else None
        self.usage = Usage(len(request.prompt))
        self.status = Status.QUEUED
        self.prefilled = False  # its prompt has been computed once; this outlasts a preemption
        self.assigned = False  # it has had a slot
        self.suspect = False  # of causing values that are not finite: see quarantine.py
        self.started_at: float | None = None
        self.submitted_at = time.perf_counter()
        self.rank_from(self.submitted_at)
        self.encoded: object = None  # the next media span, once the encoder is done with it
        self._stats = stats
        self._advanced_at = 0.0
        self._index = index
        self._window = window
        self._query_results: list[LogprobResult] = []  # until they are sent
        self._answered = 0
        self._layers = request.goal.layers if isinstance(request.goal, Score) else ()
        self._layer_sums: Sequence[Floats] = ()
        self._summed = 0  # rows before this one are in those sums, even if a preemption has them computed again
        self._averages = isinstance(request.goal, Embed) and request.goal.averaged
        self._text = ReplyText(self.goal.stop if self.goal else ())
        self._indentation = Indentation(self.goal.min_indent if self.goal else 0)

    @cached_property
    def tokens(self) -> TokenCache:
        """The prompt and then the reply, less what shifts removed. Many choices may wait, so it is copied late."""
        return self.request.prompt.copy()

    def rank_from(self, arrival: float) -> None:
        """Lower goes first: the arrival time, moved by the priority. A priority of 4 is worth half of _HEAD_START."""
        self.rank = arrival + _HEAD_START * self.request.priority / (abs(self.request.priority) + 4)

    def move_to(self, status: Status) -> None:
        assert status is self.status or status in TRANSITIONS[self.status], (self.status, status)
        self.status = status

    @property
    def finished(self) -> bool:
        return self.status is Status.FINISHED

    @property
    def over(self) -> bool:
        return self.status is Status.FINISHED or self.status is Status.CANCELLED

    @property
    def reusable(self) -> int:
        """How much may come from the cache: a cell whose logits or hidden state are wanted has to be computed."""
        if self.suspect or self._averages or (not self.request.reuse_cache and self.started_at is None):
            return 0
        unread = self.next_queries(1)
        limit = unread[0].index if unread else len(self.tokens) - 1
        for query in self._layers:
            if self._summed < query.rows.stop:
                limit = min(limit, max(self._summed, query.rows.start))
        unsplit = self.request.unsplit_from
        return self.tokens.floor(limit if unsplit is None else min(limit, unsplit))

    @property
    def room_ahead(self) -> int:
        """How many tokens beyond the next one may be computed, before a limit needs the loop's attention."""
        room = self._window - len(self.tokens) - 1
        limit = self.goal.max_tokens if self.goal else 0
        return room if limit is None else min(room, limit - self.usage.generated_tokens - 1)

    def outranks(self, other: "Job") -> bool:
        """Between API keys, a request may choose to give way, but not to go first."""
        mine = self.request.priority if self.owner == other.owner else max(0, self.request.priority)
        return mine < other.request.priority and self.rank < other.rank

    def next_queries(self, count: int) -> list[LogprobQuery]:
        return list(self.request.queries[self._answered : self._answered + count])

    def layer_queries(self, start: int, end: int) -> list[LayerQuery]:
        """What is left to sum among the tokens from `start` to `end`, indexed from `start`."""

        def within(index: int) -> int:
            return min(max(index, start, self._summed), end) - start

        return [replace(one, rows=range(within(one.rows.start), within(one.rows.stop))) for one in self._layers]

    def start(self, cached: int) -> None:
        if self.started_at is None:
            self.started_at = time.perf_counter()
            self.submission.stopwatch.advance("queue", "prompt")
            self.usage.cached_tokens = cached
            self.usage.queue_seconds = self.started_at - self.submitted_at
            self._stats.observe("queue", self.usage.queue_seconds)

    def record(self, span: Span, result: SpanResult, computed: int) -> None:
        if self._averages and result.query_results:
            self._add_to_mean(result.query_results[0], len(span.content) / computed)
        else:
            self._query_results += result.query_results
        self._answered += len(result.query_results)
        if result.layer_sums:
            self._layer_sums = list(np.add(self._layer_sums or 0, result.layer_sums, dtype=np.float32))
            self._summed = max(self._summed, computed)
        self.encoded = None
        if not self.prefilled:
            self._stats.prompt_tokens += len(span.content)
        if result.drafted:
            self.usage.drafted_tokens += result.drafted
            self.usage.accepted_drafts += result.accepted
            self._stats.drafts += 1
            self._stats.drafted_tokens += result.drafted
            self._stats.accepted_drafts += result.accepted
        if self.request.reports_progress and not self.prefilled and self.started_at is not None:
            usage = replace(self.usage, prompt_seconds=time.perf_counter() - self.started_at)
            self.submission.push(Progress(self._index, usage, computed))

    def _add_to_mean(self, piece: LogprobResult, share: float) -> None:
        """`share` is the piece's part of the prompt so far. It is 1 when the prompt starts, or starts again."""
        earlier = self._query_results[0].values if share < 1 else 0
        self._query_results = [LogprobResult(np.multiply(earlier, 1 - share) + np.multiply(piece.values, share))]

    def advance(self, samples: list[SampledToken]) -> None:
        """Every token so far has been computed, and `samples` follow them."""
        self._clock(time.perf_counter(), len(samples))
        self.suspect = False
        if not self.prefilled:
            self.prefilled = True
            self.submission.push(Prefilled(self._index, self.usage, self._query_results, self._layer_sums))
            self._query_results = []
        if self.goal is None or self.goal.max_tokens == 0:
            self._finish("length")
            return
        reason, outputs = None, []
        for sample in samples:
            reason = self._accept(sample, self.goal)
            text, released = self._text.take(final=reason is not None)
            if text or released:
                outputs.append(Output(self._index, text, released))  # clients count on a chunk for each token
            if reason:
                break
        if outputs:
            self.submission.push(*outputs)
        if reason:
            self._finish(reason)

    def _clock(self, now: float, tokens: int) -> None:
        stats, usage = self._stats, self.usage
        if self.prefilled:
            usage.generation_seconds += now - self._advanced_at
            stats.generation_seconds += now - self._advanced_at
            for _ in range(tokens):
                stats.observe("between_tokens", (now - self._advanced_at) / tokens)
        else:
            usage.prompt_seconds = now - self.submitted_at - usage.queue_seconds
            stats.prompt_seconds += usage.prompt_seconds
            if self.goal:
                self.submission.stopwatch.advance("prompt", "generation")
                stats.first_tokens += 1
                stats.first_token_seconds += now - self.submitted_at
                stats.observe("first_token", now - self.submitted_at)
        self._advanced_at = now

    def _accept(self, sample: SampledToken, goal: Generate) -> FinishReason | None:
        ends = sample.token in goal.end_tokens
        self.tokens.tokens.append(sample.token)
        self.usage.generated_tokens += 1
        self._stats.generated_tokens += 1
        piece = b"" if ends else goal.pieces[sample.token]
        dedent = self._indentation.first_dedent(piece) if goal.min_indent else None
        self._text.add(sample, piece[:dedent])
        late = goal.line_deadline is not None and self.usage.generation_seconds > goal.line_deadline
        if ends:
            return "end"
        if self._text.stop_string is not None:
            return "stop"
        if self.usage.generated_tokens == goal.max_tokens or dedent is not None or (late and b"\n" in piece):
            return "length"
        if goal.shift is None and len(self.tokens) >= self._window:
            return "window"
        return None

    def _finish(self, reason: FinishReason) -> None:
        self.move_to(Status.FINISHED)
        self.submission.push(Finished(self._index, reason, self.usage, self._text.stop_string or ""))
