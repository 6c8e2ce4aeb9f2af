"""One request's sampler: the engine's own chain and random state, fed only the tokens that can win."""

import ctypes
import math
import secrets
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from slotwise.slots.llama.binding.native import lib, quick
from slotwise.slots.llama.grammars.guide import Guide
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.llama.sampling import logits as rows
from slotwise.slots.llama.sampling.candidates import Candidates
from slotwise.slots.llama.sampling.chain import active_stages, build_chain, new_dry
from slotwise.slots.request import Floats, LogprobResult, SampledToken, SamplingError
from slotwise.slots.sampling import Sampling

_RANDOM_SEED = 2**32 - 1
_USUAL_CANDIDATES = 128
_FEW_BANS = 64

_accept = quick("llama_sampler_accept", None, ctypes.c_void_p, ctypes.c_int32)


class SharedParts:
    """What is slow to make for a sampler, and the same for every choice of a request."""

    def __init__(self, settings: Sampling, vocabulary: Vocabulary, window: int) -> None:
        self.bias = _bias(settings, vocabulary)
        self.dry = None
        if "dry" in active_stages(settings):
            self.dry = new_dry(_fitted(settings, window), vocabulary)
            weakref.finalize(self, lib.llama_sampler_free, self.dry).atexit = False


class ChainSampler:
    def __init__(
        self,
        settings: Sampling,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        window: int,
        logprobs: int | None = None,
        after_sampling: bool = False,
        guide: Guide | None = None,
        shared: SharedParts | None = None,
    ) -> None:
        """`logprobs` is how many alternatives to report: the model's own, or those left `after_sampling`."""
        settings, shared = _fitted(settings, window), shared or SharedParts(settings, vocabulary, window)
        seed = settings.seed % 2**32
        chain = build_chain(settings, vocabulary, secrets.randbits(31) if seed == _RANDOM_SEED else seed, shared.dry)
        weakref.finalize(self, lib.llama_sampler_free, chain).atexit = False
        self._chain = ctypes.cast(chain, ctypes.c_void_p).value or 0
        self._candidates = Candidates(_USUAL_CANDIDATES)
        self._logprobs = logprobs
        self._after_sampling = after_sampling
        self._bias = shared.bias
        self._guide = guide
        self._end_tokens = vocabulary.end_tokens
        self._started = False
        self._forced: deque[int] = deque()  # the guide is past these already
        self._longest_run = max(1, window // 8)  # so that one context shift makes room for a run

        stages = active_stages(settings)
        memory = {"penalties": settings.repeat_last_n, "dry": settings.dry_penalty_last_n}
        self._recent: deque[int] = deque(maxlen=max((memory.get(stage, 0) for stage in stages), default=0))
        # Penalties touch only recent tokens, so top-k after them can be decided from few candidates.
        first_filter = next((stage for stage in stages if stage not in memory), None)
        self._top_k = settings.top_k if first_filter == "top_k" else 0
        # A few bans, as ignore_eos makes, are struck from the shortlist, which saves a copy of the whole row.
        self._bans: frozenset[int] = frozenset()
        if self._bias and len(self._bias[0]) <= _FEW_BANS and np.all(self._bias[1] == -np.inf):
            self._bans = frozenset(self._bias[0].tolist())
        for token in prompt[max(0, len(prompt) - (self._recent.maxlen or 0)) :]:
            if token >= 0:
                self._note(token)

    def opening(self) -> tuple[int, ...]:
        """Before the first sample: what it will return whatever the logits, unless the reply ends with that."""
        if self._guide is None or self._logprobs is not None:
            return ()
        self._start(self._guide)
        run = tuple(self._forced)[: self._longest_run]
        return run if self._end_tokens.isdisjoint(run) else ()

    def sample(self, logits: Floats) -> list[SampledToken]:
        """The next token, and then those that the guide leaves no choice about."""
        if self._guide is None:
            sample = self._draw(logits, logits if self._bans and self._top_k else self._biased(logits))
            self._note(sample.token)
            return [sample]
        self._start(self._guide)
        samples = []
        if not self._forced:
            samples.append(self._draw_guided(logits, self._guide))
            self._forced.extend(self._guide.forced())
        if self._logprobs is None:
            samples += [SampledToken(self._forced.popleft()) for _ in range(min(len(self._forced), self._longest_run))]
        elif not samples:  # a forced token's probability needs its own row of logits
            token = self._forced.popleft()
            certain = LogprobResult([0.0], [(token, 0.0)][: self._logprobs])
            samples.append(
                SampledToken(token, certain if self._after_sampling else rows.read(logits, (token,), self._logprobs))
            )
        for sample in samples:
            self._note(sample.token)
        return samples

    def _start(self, guide: Guide) -> None:
        if not self._started:
            self._started = True
            self._forced.extend(guide.forced())

    def _biased(self, logits: Floats) -> Floats:
        if not self._bias:
            return logits
        biased = logits.copy()
        biased[self._bias[0]] += self._bias[1]
        return biased

    def _draw_guided(self, logits: Floats, guide: Guide) -> SampledToken:
        allowed = self._biased(logits)
        if (mask := guide.mask()) is not None:
            allowed = np.where(mask, allowed, np.float32(-np.inf))
        while not guide.accept((sample := self._draw(logits, allowed)).token):
            allowed = allowed.copy()
            allowed[sample.token] = -np.inf
        return sample

    def _draw(self, logits: Floats, allowed: Floats) -> SampledToken:
        ids = self._shortlist(allowed)
        if len(ids) == 0:
            those = "all that the schema or grammar allows" if self._guide else "them all"
            raise SamplingError(f"no token is left to choose: logit_bias or ignore_eos bans {those}")
        candidates = self._candidates if len(ids) <= self._candidates.capacity else Candidates(len(ids))
        token = candidates.choose(self._chain, ids, allowed[ids])
        if token is None:
            raise SamplingError("the sampler settings left no token to choose")
        if self._logprobs is None:
            return SampledToken(token)
        if self._after_sampling:
            chosen, likeliest = candidates.survivors(self._logprobs)
            return SampledToken(
                token, LogprobResult([math.log(max(chosen, 1e-45))], [(t, math.log(p)) for t, p in likeliest])
            )
        return SampledToken(token, rows.read(logits, (token,), self._logprobs))

    def _shortlist(self, logits: Floats) -> NDArray[np.intp]:
        if not self._top_k:
            return np.flatnonzero(logits > -np.inf)
        if self._recent:
            recent = np.unique(np.array(self._recent, np.intp))
            ids = np.union1d(rows.contenders(logits, self._top_k + len(self._bans) + len(recent)), recent)
            ids = ids[logits[ids] > -np.inf]
        else:
            ids = rows.contenders(logits, self._top_k + len(self._bans))
        if self._bans and not self._bans.isdisjoint(listed := ids.tolist()):
            return ids[[token not in self._bans for token in listed]]
        return ids

    def _note(self, token: int) -> None:
        self._recent.append(token)
        _accept(self._chain, token)


def _fitted(settings: Sampling, window: int) -> Sampling:
    """These two lengths size buffers in the engine."""
    repeat, dry = (window if n < 0 else min(n, window) for n in (settings.repeat_last_n, settings.dry_penalty_last_n))
    return replace(settings, repeat_last_n=repeat, dry_penalty_last_n=dry)


def _bias(settings: Sampling, vocabulary: Vocabulary) -> tuple[NDArray[np.intp], Floats] | None:
    totals: dict[int, float] = {}
    for token, bias in settings.logit_bias:
        totals[token] = totals.get(token, 0.0) + bias
    for token in [*vocabulary.suppressed, *(vocabulary.end_tokens if settings.ignore_eos else ())]:
        totals[token] = -math.inf
    return (np.array(list(totals), np.intp), np.array(list(totals.values()), np.float32)) if totals else None
