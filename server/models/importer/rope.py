"""Rotary position settings, and the ways that checkpoints stretch them."""

import logging
import math

import numpy as np

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.safetensors import Array

# The engine reads none of these from these architectures' files, and behaves as if they had these values.
_FIXED_YARN = {"beta_fast": 32, "beta_slow": 1, "attention_factor": None, "mscale": None, "truncate": True}

log = logging.getLogger("slotwise")


class Rope:
    def __init__(
        self,
        config: Json,
        head_size: int,
        scalings: tuple[str, ...] = ("llama3", "linear", "yarn"),
        partial: bool = False,
    ) -> None:
        """The engine's architecture can apply `scalings`, and with `partial` can rotate only part of a head."""
        # transformers 5 saves rope_parameters; earlier versions, rope_scaling beside top-level keys.
        settings = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
        kind = settings.get("rope_type") or settings.get("type") or "default"
        base = float(settings.get("rope_theta") or 10_000)
        rotated = int(head_size * (settings.get("partial_rotary_factor") or 1))
        if rotated != head_size and not partial:
            raise Unconvertible("it rotates only part of each attention head")
        if kind not in ("default", "dynamic", *scalings):  # dynamic acts only beyond the trained context
            raise Unconvertible(f"its rope scaling is {kind}, not {' or '.join(scalings)}")

        self.metadata: Metadata = {"rope.freq_base": base, "rope.dimension_count": rotated}
        self._divisors: dict[str, Array] = {}  # of the frequencies, by the tensor's name
        if kind == "llama3":
            self._divisors["rope_freqs"] = _llama3_divisors(settings, base, rotated)
        if kind == "longrope":
            self._longrope(settings, config, rotated)
        if kind in ("linear", "yarn"):
            self.metadata |= {"rope.scaling.type": kind, "rope.scaling.factor": float(settings["factor"])}
        if kind == "yarn":
            trained = settings.get("original_max_position_embeddings") or config["max_position_embeddings"]
            self.metadata["rope.scaling.original_context_length"] = int(trained)
            if ignored := [key for key, fixed in _FIXED_YARN.items() if settings.get(key) not in (None, fixed)]:
                log.warning("The engine ignores this model's YaRN setting of %s", ", ".join(ignored))

    def tensors(self) -> list[Tensor]:
        return [Tensor(f"{name}.weight", values.shape, values.copy) for name, values in self._divisors.items()]

    def _longrope(self, settings: Json, config: Json, rotated: int) -> None:
        """One set of divisors for contexts up to the trained length, and one for longer ones."""
        for length in ("long", "short"):
            divisors = np.array(settings[f"{length}_factor"], np.float32)
            if divisors.shape != (rotated // 2,):
                raise Unconvertible(f"its {length}_factor does not hold {rotated // 2} numbers")
            self._divisors[f"rope_factors_{length}"] = divisors
        trained = int(config["original_max_position_embeddings"])
        stretch = max(1, settings.get("factor") or config["max_position_embeddings"] / trained)
        sharpening = settings.get("attention_factor") or math.sqrt(1 + math.log(stretch, trained))
        self.metadata |= {
            "rope.scaling.original_context_length": trained,
            "rope.scaling.attn_factor": float(sharpening),
        }


def _llama3_divisors(settings: Json, base: float, head_size: int) -> Array:
    """Llama 3.1 slows the frequencies that turn rarely in the trained context, and blends in between."""
    factor, few, many = (float(settings[key]) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    turns = frequencies * settings["original_max_position_embeddings"] / (2 * np.pi)
    speed: Array = np.interp(turns, [few, many], [1 / factor, 1])
    return (1 / speed).astype(np.float32)
