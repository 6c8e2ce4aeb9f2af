"""Llama and Mistral."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.decoder import Decoder
from slotwise.server.models.importer.model import Metadata
from slotwise.server.models.importer.rope import Rope
from slotwise.server.models.importer.safetensors import Array, StoredTensor
from slotwise.server.models.importer.vocabulary import tokenizer_metadata
from slotwise.server.models.importer.weights import Shape, Weights


class Llama(Decoder):
    architecture = "llama"
    family = "Llama"
    biased = ("_proj",)

    def _rope(self, config: Json) -> Rope:
        return Rope(config, self.head_size)

    def _tokenizer(self, folder: Path, config: Json) -> Metadata:
        # Calibration and slot files hold a digest of the GGUF, so a Llama's keys must stay as they were released.
        return tokenizer_metadata(folder, config)

    def _reader(self, left: Weights, name: str, shape: Shape) -> Callable[[], Array]:
        source = left.take(name, shape)
        rotated = ".q_proj." in name or ".k_proj." in name
        return partial(_interleave_halves, source, self.head_size) if rotated else source.read


def _interleave_halves(source: StoredTensor, head_size: int) -> Array:
    """transformers rotates row i of a head with row i + size/2; the engine's Llama rotates neighbours."""
    halves = source.read().reshape(source.shape[0] // head_size, 2, head_size // 2, -1)
    return halves.transpose(0, 2, 1, 3).reshape(source.shape)
