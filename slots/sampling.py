"""Sampler settings, with llama-server's names, defaults and limits."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

SAMPLER_LETTERS = {
    "e": "penalties",
    "d": "dry",
    "s": "top_n_sigma",
    "k": "top_k",
    "y": "typ_p",
    "p": "top_p",
    "m": "min_p",
    "x": "xtc",
    "t": "temperature",
    "i": "infill",
    "a": "adaptive_p",
}
_SAMPLER_ALIASES = {"temp": "temperature", "nucleus": "top_p", "typ": "typ_p"}
_SAMPLER_ALIASES |= {"typical": "typ_p", "typical_p": "typ_p"}

INT32_MAX = 2**31 - 1
MAX_DRY_BREAKERS = 64
_MOST_SAMPLERS = 1000
_FLOAT_LIMIT = 1e30  # past this, a float32 in the engine turns into infinity

# llama-server moves these into range, and clients rely on it (`top_k: -1` means off).
_CLAMPED: dict[str, tuple[float, float]] = {
    "temperature": (0.0, _FLOAT_LIMIT),
    "top_k": (0, INT32_MAX),
    "top_p": (0.0, 1.0),
    "min_p": (0.0, 1.0),
    "xtc_probability": (0.0, 1.0),
    "xtc_threshold": (0.0, 1.0),
    "mirostat": (0, 2),
    "adaptive_target": (-1.0, 1.0),
}
_REFUSED_OUTSIDE: dict[str, tuple[float, float]] = {
    "repeat_last_n": (-1, INT32_MAX),
    "repeat_penalty": (1e-6, _FLOAT_LIMIT),
    "dry_penalty_last_n": (-1, INT32_MAX),
    "dry_allowed_length": (0, INT32_MAX),
    "adaptive_decay": (0.0, 0.99),
    "min_keep": (0, INT32_MAX),
}


@dataclass(frozen=True, slots=True)
class Sampling:
    seed: int = -1
    temperature: float = 0.8
    dynatemp_range: float = 0.0
    dynatemp_exponent: float = 1.0
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    top_n_sigma: float = -1.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    typical_p: float = 1.0
    repeat_last_n: int = 64  # -1 is the whole window
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = 64
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")
    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    adaptive_target: float = -1.0
    adaptive_decay: float = 0.9
    min_keep: int = 0
    samplers: tuple[str, ...] = tuple(SAMPLER_LETTERS[letter] for letter in "edskypmxt")
    ignore_eos: bool = False
    logit_bias: tuple[tuple[int, float], ...] = ()

    def updated(self, changes: dict[str, Any]) -> Self:
        """A copy with a user's values. Raises ValueError, naming the field, for one that is unusable."""
        checked = {name: _checked(name, value) for name, value in changes.items()}
        if checked.get("dry_base", 1.0) < 1.0:  # some front ends send 0 to mean the default
            del checked["dry_base"]
        return replace(self, **checked)


SAMPLING_FIELDS = frozenset(field.name for field in fields(Sampling))


def _checked(name: str, value: Any) -> Any:
    if name == "samplers":
        return _sampler_order(value)
    if name == "dry_sequence_breakers":
        breakers = tuple(dict.fromkeys(value))
        if len(breakers) > MAX_DRY_BREAKERS:
            raise ValueError(f"{name} holds {len(breakers)} strings; the limit is {MAX_DRY_BREAKERS}")
        return breakers
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(f"{name} must be a number")
    if name in _CLAMPED:
        low, high = _CLAMPED[name]
        return min(max(value, low), high)
    if isinstance(value, int | float):
        low, high = _REFUSED_OUTSIDE.get(name, (-_FLOAT_LIMIT, _FLOAT_LIMIT))
        if not low <= value <= high:
            raise ValueError(f"{name} must be between {low} and {high}, not {value}")
    return value


def _sampler_order(value: str | list[str]) -> tuple[str, ...]:
    """Sampler names, from a list of names or a string of their letters."""
    if len(value) > _MOST_SAMPLERS:
        raise ValueError(f"samplers holds {len(value)} names or letters; the limit is {_MOST_SAMPLERS}")
    if isinstance(value, str):
        names = [SAMPLER_LETTERS.get(letter, letter) for letter in value]
    else:
        names = [name.lower().replace("-", "_") for name in value]
    order = tuple(dict.fromkeys(_SAMPLER_ALIASES.get(name, name) for name in names))
    for name in order:
        if name not in SAMPLER_LETTERS.values():
            raise ValueError(f"samplers: unknown sampler {name[:50]!r}; use {', '.join(SAMPLER_LETTERS.values())}")
    return order
