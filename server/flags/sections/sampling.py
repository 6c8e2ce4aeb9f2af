"""Defaults for sampling."""

import re
from dataclasses import dataclass

from slotwise.server.flags.spec import escaped, integer, number, option, switch


# fmt: off
def _token_bias(text: str) -> tuple[tuple[int, float]]:
    if not (match := re.fullmatch(r"(\d+)([+-](?:inf|\d*\.?\d+))", text)):
        raise ValueError("expected a token id, a sign and a number, such as 15043+1.5")
    return ((int(match[1]), float(match[2])),)


@dataclass(frozen=True)
class SamplingFlags:
    """Sampling (a GGUF file's own recommendations replace these defaults)"""

    samplers: list[str] | None = option("--samplers NAMES", lambda text: text.split(";"), None,
        "samplers in order, separated by semicolons")
    sampler_letters: str | None = option("--sampler-seq --sampling-seq LETTERS", str, None,
        "the same by letter, such as edskypmxt")
    seed: int | None = option("-s --seed N", integer(-1, 2**32 - 1), None, "random seed; -1 is a new one each time")
    ignore_eos: bool | None = switch("--ignore-eos", None, "never choose a token that ends the reply")
    temperature: float | None = option("--temp --temperature X", number, None, "0 is greedy", "TEMPERATURE")
    top_k: int | None = option("--top-k N", integer(), None, "0 is off", "TOP_K")
    top_p: float | None = option("--top-p X", number, None, "1 is off", "TOP_P")
    min_p: float | None = option("--min-p X", number, None, "0 is off", "MIN_P")
    top_n_sigma: float | None = option("--top-nsigma --top-n-sigma X", number, None, "-1 is off")
    xtc_probability: float | None = option("--xtc-probability X", number, None, "0 is off")
    xtc_threshold: float | None = option("--xtc-threshold X", number, None, "above 0.5 is off")
    typical_p: float | None = option("--typical --typical-p X", number, None, "1 is off")
    repeat_last_n: int | None = option("--repeat-last-n N", integer(), None,
        "tokens that the penalties look back on; -1 is the window")
    repeat_penalty: float | None = option("--repeat-penalty X", number, None, "1 is off", "REPEAT_PENALTY")
    presence_penalty: float | None = option("--presence-penalty X", number, None, "0 is off", "PRESENCE_PENALTY")
    frequency_penalty: float | None = option("--frequency-penalty X", number, None,
        "0 is off", "FREQUENCY_PENALTY")
    dry_multiplier: float | None = option("--dry-multiplier X", number, None, "strength of DRY; 0 is off")
    dry_base: float | None = option("--dry-base X", number, None, "how DRY grows with a repeat's length")
    dry_allowed_length: int | None = option("--dry-allowed-length N", integer(), None, "longest free repeat")
    dry_penalty_last_n: int | None = option("--dry-penalty-last-n N", integer(), None,
        "tokens that DRY looks back on; -1 is the window")
    dry_sequence_breakers: tuple[str, ...] | None = option("--dry-sequence-breaker TEXT",
        lambda text: () if text == "none" else escaped(text), None, "text that ends a repeat, or none", adds=True)
    adaptive_target: float | None = option("--adaptive-target X", number, None,
        "probability that adaptive_p aims for; negative is off")
    adaptive_decay: float | None = option("--adaptive-decay X", number, None, "how slowly adaptive_p adapts")
    dynatemp_range: float | None = option("--dynatemp-range X", number, None, "0 is off")
    dynatemp_exponent: float | None = option("--dynatemp-exp X", number, None, "dynamic temperature's exponent")
    mirostat: int | None = option("--mirostat N", integer(0, 2), None, "Mirostat's version; 0 is off")
    mirostat_eta: float | None = option("--mirostat-lr X", number, None, "Mirostat's learning rate")
    mirostat_tau: float | None = option("--mirostat-ent X", number, None, "Mirostat's target entropy")
    logit_bias: tuple[tuple[int, float], ...] | None = option("-l --logit-bias ID+BIAS", _token_bias, None,
        "change a token's logit, such as 15043+1 or 2-inf", adds=True)
