"""Builds the engine's sampler chain from settings, leaving out the stages that would do nothing."""

import ctypes
from collections.abc import Callable
from typing import Any

from slotwise.slots.llama.binding.native import lib
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.sampling import Sampling

_INFILL_CANDIDATES = 256  # it compares every pair, which over a vocabulary stalls all streams for seconds
_MIROSTAT_SAMPLE = 100  # tokens from which Mirostat 1 estimates the distribution's shape


def active_stages(s: Sampling) -> list[str]:
    if s.mirostat:
        return []
    active = {
        "penalties": s.repeat_last_n and (s.repeat_penalty, s.frequency_penalty, s.presence_penalty) != (1, 0, 0),
        "dry": s.dry_penalty_last_n and s.dry_multiplier,
        "top_n_sigma": s.top_n_sigma > 0,
        "top_k": s.top_k > 0,
        "typ_p": s.typical_p < 1,
        "top_p": s.top_p < 1,
        "min_p": s.min_p > 0,
        "xtc": s.xtc_probability > 0,
        "temperature": True,
        "infill": True,
    }
    return [stage for stage in s.samplers if active.get(stage)]


def new_dry(s: Sampling, vocabulary: Vocabulary) -> Any:
    """Slow: it looks for each breaker in every token."""
    breakers = [breaker.encode() for breaker in s.dry_sequence_breakers if breaker]
    return lib.llama_sampler_init_dry(
        vocabulary.handle,
        s.dry_multiplier,
        s.dry_base,
        s.dry_allowed_length,
        s.dry_penalty_last_n,
        (ctypes.c_char_p * len(breakers))(*breakers),
        len(breakers),
    )


def build_chain(s: Sampling, vocabulary: Vocabulary, seed: int, dry: Any = None) -> Any:
    """`dry` is an unused DRY stage to copy."""
    makers: dict[str, Callable[[], Any]] = {
        "penalties": lambda: lib.llama_sampler_init_penalties(
            vocabulary.size, s.repeat_last_n, s.repeat_penalty, s.frequency_penalty, s.presence_penalty
        ),
        "dry": lambda: lib.llama_sampler_clone(dry) if dry else new_dry(s, vocabulary),
        "top_n_sigma": lambda: lib.llama_sampler_init_top_n_sigma(s.top_n_sigma),
        "top_k": lambda: lib.llama_sampler_init_top_k(s.top_k),
        "typ_p": lambda: lib.llama_sampler_init_typical(s.typical_p, s.min_keep),
        "top_p": lambda: lib.llama_sampler_init_top_p(s.top_p, s.min_keep),
        "min_p": lambda: lib.llama_sampler_init_min_p(s.min_p, s.min_keep),
        "xtc": lambda: lib.llama_sampler_init_xtc(s.xtc_probability, s.xtc_threshold, s.min_keep, seed),
        "temperature": lambda: lib.llama_sampler_init_temp_ext(s.temperature, s.dynatemp_range, s.dynatemp_exponent),
        "infill": lambda: lib.llama_sampler_init_infill(vocabulary.handle),
    }
    chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_default_params())
    stages = []
    for name in active_stages(s):
        if name == "infill":
            stages.append(lib.llama_sampler_init_top_k(_INFILL_CANDIDATES))
        stages.append(makers[name]())
    for stage in stages + _selector(s, vocabulary.size, seed):
        lib.llama_sampler_chain_add(chain, stage)
    return chain


def _selector(s: Sampling, vocabulary_size: int, seed: int) -> list[Any]:
    """The end of the chain, which chooses one token."""
    if s.mirostat == 1:
        last = lib.llama_sampler_init_mirostat(vocabulary_size, seed, s.mirostat_tau, s.mirostat_eta, _MIROSTAT_SAMPLE)
    elif s.mirostat == 2:
        last = lib.llama_sampler_init_mirostat_v2(seed, s.mirostat_tau, s.mirostat_eta)
    elif "adaptive_p" in s.samplers:
        return [lib.llama_sampler_init_adaptive_p(s.adaptive_target, s.adaptive_decay, seed)]
    else:
        return [lib.llama_sampler_init_dist(seed)]
    return [lib.llama_sampler_init_temp(s.temperature), last]
