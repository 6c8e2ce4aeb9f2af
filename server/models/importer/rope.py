"""Rotary position settings, and the ways that checkpoints stretch them."""

import logging

import numpy as np

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.safetensors import Array

# The engine reads none of these from a Llama GGUF, and behaves as if they had these values.
_FIXED_YARN = {"beta_fast": 32, "beta_slow": 1, "attention_factor": None, "mscale": None, "truncate": True}

log = logging.getLogger("slotwise")


class Rope:
    def __init__(self, config: Json, head_size: int) -> None:
        # transformers 5 saves rope_parameters; earlier versions, rope_scaling beside top-level keys.
        settings = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
        kind = settings.get("rope_type") or settings.get("type") or "default"
        base = float(settings.get("rope_theta") or 10_000)
        if settings.get("partial_rotary_factor") not in (None, 1):
            raise Unconvertible("it rotates only part of each attention head")

        self.metadata: Metadata = {"rope.freq_base": base, "rope.dimension_count": head_size}
        self._divisors = _llama3_divisors(settings, base, head_size) if kind == "llama3" else None
        if kind in ("linear", "yarn"):
            self.metadata |= {"rope.scaling.type": kind, "rope.scaling.factor": float(settings["factor"])}
        elif kind not in ("default", "llama3", "dynamic"):  # dynamic acts only beyond the trained context
            raise Unconvertible(f"its rope scaling is {kind}, not llama3, linear or yarn")
        if kind == "yarn":
            trained = settings.get("original_max_position_embeddings") or config["max_position_embeddings"]
            self.metadata["rope.scaling.original_context_length"] = int(trained)
            if ignored := [key for key, fixed in _FIXED_YARN.items() if settings.get(key) not in (None, fixed)]:
                log.warning("The engine ignores this model's YaRN setting of %s", ", ".join(ignored))

    def tensors(self) -> list[Tensor]:
        if self._divisors is None:
            return []
        return [Tensor("rope_freqs.weight", self._divisors.shape, self._divisors.copy)]


def _llama3_divisors(settings: Json, base: float, head_size: int) -> Array:
    """Llama 3.1 slows the frequencies that turn rarely in the trained context, and blends in between."""
    factor, few, many = (float(settings[key]) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    turns = frequencies * settings["original_max_position_embeddings"] / (2 * np.pi)
    speed: Array = np.interp(turns, [few, many], [1 / factor, 1])
    return (1 / speed).astype(np.float32)
