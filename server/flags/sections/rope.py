"""Stretching positions beyond the trained length."""

from dataclasses import dataclass

from slotwise.server.flags.spec import integer, number, one_of, option, positive


def _or_unset(text: str) -> float:
    """Launchers send 0 for the model's own value."""
    return number(text) and positive(text)


# fmt: off
@dataclass(frozen=True)
class RopeFlags:
    """RoPE (the defaults are the model's)"""

    rope_scaling: str = option("--rope-scaling TYPE", one_of("none", "linear", "yarn"), "",
        "none, linear or yarn", "ROPE_SCALING_TYPE")
    _rope_scale: None = option("--rope-scale X", lambda text: 1 / positive(text), None,
        "allow a window of X times the trained length", "ROPE_SCALE", into="rope_freq_scale")
    rope_freq_scale: float | None = option("--rope-freq-scale X", _or_unset, None,
        "the inverse of --rope-scale", "ROPE_FREQ_SCALE")
    rope_freq_base: float | None = option("--rope-freq-base X", _or_unset, None, "base frequency", "ROPE_FREQ_BASE")
    yarn_orig_ctx: int | None = option("--yarn-orig-ctx N", integer(0), None,
        "the length that the model had before scaling", "YARN_ORIG_CTX")
    yarn_ext_factor: float | None = option("--yarn-ext-factor X", number, None,
        "YaRN's share of extrapolation; 0 only interpolates", "YARN_EXT_FACTOR")
    yarn_attn_factor: float | None = option("--yarn-attn-factor X", number, None,
        "scale of attention; the engine derives its own unless --yarn-ext-factor is 0", "YARN_ATTN_FACTOR")
    yarn_beta_slow: float | None = option("--yarn-beta-slow X", number, None, "YaRN's alpha", "YARN_BETA_SLOW")
    yarn_beta_fast: float | None = option("--yarn-beta-fast X", number, None, "YaRN's beta", "YARN_BETA_FAST")
