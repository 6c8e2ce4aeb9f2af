"""A smaller model that writes drafts. It catches up with a slot only when a draft is wanted."""

import time
from collections.abc import Sequence

import numpy as np

from slotwise.slots.llama.binding.native import EngineError, lib
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.llama.step.batch import Batch
from slotwise.slots.llama.step.context import ContextOptions, create_context, free_context
from slotwise.slots.llama.step.sequences import EngineMemory, remove_cells
from slotwise.slots.request import LogprobQuery
from slotwise.slots.step import Span, State
from slotwise.slots.tokens import TokenCache

_STATE_ONLY = lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
_CATCH_UP = 128  # tokens in one step, so that a long prompt does not hold up the streams
_REREAD = 18  # one that cannot rewind reads the accepted part of its last draft again, which counts as drafting
_SIZE_SLACK = 128  # the sizes of one family pad their vocabularies differently


class DraftModel:
    def __init__(self, model: Model, options: ContextOptions, target: Vocabulary) -> None:
        self._model = model
        self._size = min(model.vocabulary.size, target.size)
        self._end_tokens = target.end_tokens
        _check_vocabulary(model.vocabulary, target)
        self._context, self._limits = create_context(model, options)
        if not self._limits.caches:
            free_context(self._context)
            raise EngineError("a draft model must generate text, and this one is an encoder")
        self._memory = EngineMemory(self._context)
        self._checkpoints: dict[int, tuple[int, State]] = {}  # if it cannot rewind: a length, and the state there
        self._batch = Batch(self._limits.batch, model.needs_all_outputs)
        self._in_step = 2 if self._limits.rewinds else _REREAD
        self._caches = [TokenCache() for _ in range(options.slots)]

    def write(self, spans: Sequence[Span]) -> tuple[dict[int, list[int]], float]:
        """The drafts that the spans ask for, by sequence, and the seconds that each token took, or 0 if unknown."""
        wanted = {span.sequence: span.model_draft for span in spans if span.model_draft}
        drafts: dict[int, list[int]] = {id: [] for id in wanted}
        feeds = {id: self._missing(id, TokenCache(ask.history), ask.count) for id, ask in wanted.items()}
        started, written, timed = time.perf_counter(), 0, all(len(feed) <= self._in_step for feed in feeds.values())
        while feeds := {id: feed for id, feed in feeds.items() if feed}:
            tokens = self._step(feeds)
            feeds = {id: TokenCache([token]) for id, token in tokens.items() if token not in self._end_tokens}
            for id, feed in list(feeds.items()):
                if not (drafts[id] or self._limits.rewinds):
                    self._checkpoints[id] = len(self._caches[id]), self._memory.save(id, _STATE_ONLY)
                drafts[id].append(feed.tokens[0])
                written += 1
                if len(drafts[id]) == wanted[id].count:
                    del feeds[id]
        return drafts, (time.perf_counter() - started) / written if timed and written else 0.0

    def _missing(self, id: int, history: TokenCache, count: int) -> TokenCache:
        if len(history) + count > self._limits.window or np.max(history.tokens) >= self._size:
            return TokenCache()
        self._truncate(id, history.common_prefix(self._caches[id], len(history) - 1))
        return history.slice(len(self._caches[id]), len(history))

    def _step(self, feeds: dict[int, TokenCache]) -> dict[int, int]:
        """Feed what fits, and return the likeliest next token of each sequence that has caught up."""
        spans, room = [], min(_CATCH_UP, self._limits.batch)
        for id, feed in sorted(feeds.items(), key=lambda item: len(item[1])):
            if part := feed.slice(0, room):
                queries = [LogprobQuery(len(part) - 1, ())] if len(part) == len(feed) else []
                spans.append(Span(id, len(self._caches[id]), part, queries))
                room -= len(part)
        starts = self._batch.fill(spans)
        if lib.llama_decode(self._context, self._batch.native):  # its pool is full: drafts are only a help
            for id in range(len(self._caches)):
                self._truncate(id, 0)
            return {}
        tokens = {}
        for span, start in zip(spans, starts, strict=True):
            self._caches[span.sequence].extend(span.content)
            if span.queries:
                row = lib.llama_get_logits_ith(self._context, start + span.queries[0].index)
                tokens[span.sequence] = int(np.ctypeslib.as_array(row, (self._size,)).argmax())
        return tokens

    def _truncate(self, id: int, length: int) -> None:
        if length < len(self._caches[id]) and not self._limits.rewinds:
            saved, state = self._checkpoints.pop(id, (0, b""))
            length = saved if saved <= length and self._memory.load(id, state, _STATE_ONLY) else 0
        remove_cells(self._memory.handle, id, length, -1)
        self._caches[id].remove(length, len(self._caches[id]))

    def close(self) -> None:
        """Closing twice is harmless."""
        free_context(self._context)
        self._context = None
        self._model.close()


def _check_vocabulary(draft: Vocabulary, target: Vocabulary) -> None:
    differing = sum(ours != theirs for ours, theirs in zip(draft.plain_pieces, target.plain_pieces, strict=False))
    if abs(draft.size - target.size) > _SIZE_SLACK or differing > _SIZE_SLACK:
        raise EngineError(f"its vocabulary ({draft.size} tokens) is not the main model's ({target.size} tokens)")
