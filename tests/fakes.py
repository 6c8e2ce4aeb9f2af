"""A backend that models cells, owners and positions, and refuses whatever llama.cpp would."""

import pickle
import zlib
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace

import numpy as np

from slotwise.slots.request import Generate, LogprobResult, Request, SampledToken
from slotwise.slots.step import (
    Export,
    Fork,
    Import,
    Limits,
    NotFinite,
    Shift,
    Span,
    SpanResult,
    StepError,
    StepResult,
    Transferred,
    Truncate,
    Unshare,
    Wipe,
    pass_opening,
    repeat,
    sample_through,
)
from slotwise.slots.tokens import TokenCache

VOCABULARY = 4  # few enough that drafts are often right
OVERFLOWING = (1e6,)  # adapter scales that leave NaN in the pool, which spoils all output until it is wiped
PIECES = [bytes([ord("a") + token]) for token in range(VOCABULARY)]


def limits(**changes):
    return replace(Limits(cells=256, window=128, slots=4, lanes=2, sequences=24, batch=32, outputs=8), **changes)


def layout(cache, first_position=0):
    """(content, position) for each cell of a TokenCache. An image's cells share its few positions."""
    cells, position, index = [], first_position, 0
    while index < len(cache):
        if media := cache.media.get(index):
            cells += [((media.digest, i), position + i % media.positions) for i in range(media.cells)]
            index, position = index + media.cells, position + media.positions
        else:
            cells.append((cache.tokens[index], position))
            index, position = index + 1, position + 1
    return cells


def fingerprint(cells):
    """The fake model's whole mind: a number that changes with any cell or position that it can see."""
    return zlib.crc32(repr(cells).encode()) % 1_000_003


class FakeSampler:
    """Its state moves with every call, so a lost or repeated sample changes the rest of the reply."""

    def __init__(self, seed=0, opening=()):
        self.state = seed
        self.opening = opening
        self.seen = []  # the fingerprint of the context of each free choice

    def sample(self, logits):
        self.state += 1
        forced, self.opening = self.opening, ()
        if forced:
            return [SampledToken(token) for token in forced]
        self.seen.append(int(logits[0]))
        return [SampledToken((int(logits[0]) + self.state) % VOCABULARY)]


class ScriptedSampler:
    def __init__(self, tokens):
        self.tokens = iter(tokens)

    def sample(self, logits):
        return [SampledToken(next(self.tokens))]


def generation(prompt, max_tokens, seed=0, shift=None, opening=(), **request):
    prompt = prompt if isinstance(prompt, TokenCache) else TokenCache(prompt)
    goal = Generate(FakeSampler(seed, opening), PIECES, frozenset(), max_tokens, shift=shift, opening=opening)
    return Request(prompt, goal, **request)


@dataclass(eq=False)
class Cell:
    content: object
    position: int
    context: int  # the fingerprint of what it attended to when it was computed
    owners: set = field(default_factory=set)


class FakeBackend:
    def __init__(self, limits):
        self.limits = limits
        self.sequences = {id: [] for id in range(limits.sequences)}
        self.plans = []
        self.computed = 0
        self.before_compute = lambda plan: None
        self.fail_next = False
        self.seconds_for = lambda rows: 0.01 + 0.0005 * rows
        self.splices = False  # whether shifted cells may be forked
        self.refuses_imports = False
        self.spoiled = False
        self.reading_seconds = lambda span: 0.0

    @property
    def used(self):
        return len({id(cell) for cells in self.sequences.values() for cell in cells})

    def visible(self, sequence):
        return [(cell.content, cell.position) for cell in self.sequences[sequence]]

    def run(self, plan):
        self.plans.append(plan)
        transferred = Transferred(room=plan.archive_room)
        for operation in plan.operations:
            self._apply(operation, transferred)
            assert self.used <= self.limits.cells
        self.before_compute(plan)
        assert len({span.sequence for span in plan.spans}) == len(plan.spans) <= self.limits.spans
        rows = sum(len(span.content) + span.extra_cells - span.repeats for span in plan.spans if not span.content.media)
        assert rows <= self.limits.batch
        assert sum(len(span.queries) for span in plan.spans) <= self.limits.outputs
        self.spoiled |= bool(plan.spans) and plan.adapters == OVERFLOWING
        results = [self._compute(span) for span in plan.spans]
        assert self.used <= self.limits.cells, "the pool overflowed"
        if self.fail_next and plan.spans:
            self.fail_next = False
            error = StepError("the fake engine failed")
            error.transferred = transferred
            raise error
        step = StepResult(results, self.seconds_for(rows), transferred=transferred)
        if plan.spans:
            repeat(plan, step, lambda tokens: self._again(plan.spans, tokens))
        assert self.used <= self.limits.cells, "the pool overflowed"
        return step

    def _again(self, spans, tokens):
        following = [
            Span(span.sequence, self.sequences[span.sequence][-1].position + 1, TokenCache([token]), (), span.sampler)
            for span, token in zip(spans, tokens, strict=True)
        ]
        return StepResult([self._compute(span) for span in following], self.seconds_for(len(spans)))

    def encode(self, media):
        return media.digest

    def _apply(self, operation, transferred):
        match operation:
            case Fork(source, target, end):
                assert not self.sequences[target], "a copy does not clear its target"
                shared = [cell for cell in self.sequences[source] if cell.position < end]
                assert self.limits.rewinds or shared == self.sequences[source]
                expected = fingerprint(self.visible(source)[: len(shared)])
                assert self.splices or shared[-1].context == expected, "shifted cells were offered as a prefix"
                self.sequences[target] = shared
                for cell in shared:
                    cell.owners.add(target)
            case Truncate(sequence, start):
                taken_back = sum(cell.position >= start for cell in self.sequences[sequence])
                assert self.limits.rewinds or start == 0 or taken_back <= self.limits.rollback
                self._remove(sequence, start, float("inf"))
            case Export(sequence, end):
                cells = [replace(cell, owners=set()) for cell in self.sequences[sequence] if cell.position < end]
                assert cells[-1].context is not None
                if transferred.admits(operation, len(state := pickle.dumps(cells))):
                    transferred.exports[operation] = state
            case Import(sequence, state):
                assert not self.sequences[sequence]
                if not self.refuses_imports:
                    self.sequences[sequence] = [replace(cell, owners={sequence}) for cell in pickle.loads(state)]
                    transferred.imports.add(operation)
            case Wipe():
                assert self.used == 0
                self.spoiled = False
            case Unshare(sequence):
                copies = [replace(cell, owners={sequence}) for cell in self.sequences[sequence]]
                self._remove(sequence, 0, float("inf"))
                self.sequences[sequence] = copies
            case Shift(sequence, start, end):
                assert self.limits.can_shift
                self._remove(sequence, start, end)
                for cell in self.sequences[sequence]:
                    if cell.position >= end:
                        assert cell.owners == {sequence}, "a shift moved another sequence's cell"
                        cell.position -= end - start
                        cell.context = None

    def _remove(self, sequence, start, end):
        for cell in self.sequences[sequence]:
            if start <= cell.position < end:
                cell.owners.remove(sequence)
        self.sequences[sequence] = [cell for cell in self.sequences[sequence] if sequence in cell.owners]

    def _compute(self, span):
        cells = self.sequences[span.sequence]
        assert span.sequence < self.limits.slots + self.limits.lanes, "this id cannot be in a batch"
        assert span.position == max((cell.position for cell in cells), default=-1) + 1
        assert 0 < len(span.content) + span.extra_cells <= self.limits.window - len(cells)
        assert not span.content.media or len(span.content) == span.content.media[0].cells
        assert span.encoded == (span.content.media[0].digest if span.content.media else None)
        seen = []
        draft = [1] * span.model_draft.count if span.model_draft else span.draft
        computed = span.content.copy()
        computed.tokens.extend([*span.opening, *draft])
        for content, position in layout(computed, span.position):
            seen.append(fingerprint([*self.visible(span.sequence), (content, position)]))
            cells.append(Cell(content, position, seen[-1], {span.sequence}))
        self.computed += len(span.content)
        query_results = [LogprobResult([seen[query.index]]) for query in span.queries]
        if self.spoiled and (span.queries or span.sampler):
            return SpanResult(error=NotFinite())
        result = SpanResult(query_results, reading_seconds=self.reading_seconds(span))
        if span.sampler:
            rows = seen[len(span.content) + len(span.opening) - 1 :]
            if span.opening:
                pass_opening(span.sampler, None, result)
            sample_through(span.sampler, draft, lambda row: np.array([rows[row]], np.float32), result)
        return result


class InlineExecutor(Executor):
    """Stands in for the engine thread, so that a seed decides the whole order of events."""

    def __init__(self, *_):
        pass

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def shutdown(self, *_, **__):
        pass
