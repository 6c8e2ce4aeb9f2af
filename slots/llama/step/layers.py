"""Hidden states from inside the model, out of the same batches that give logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slotwise.slots.llama.binding.native import lib
from slotwise.slots.llama.models.model import Model
from slotwise.slots.request import Floats, LayerQuery
from slotwise.slots.step import NotFinite, Span, StepError

# The engine aborts if it is asked for a layer of an architecture whose graph does not set its layers apart.
READABLE = (
    *("llama", "gemma4", "gpt-oss", "granite", "granitehybrid", "lfm2", "lfm2moe", "lfm3", "minimax-m2", "nemotron_h"),
    *("qwen3", "qwen3moe", "qwen3next", "qwen3vl", "qwen35", "qwen35moe"),
)


class Layers:
    def __init__(self, model: Model, context: Any) -> None:
        self.readable = model.architecture in READABLE
        self._count = model.layers
        self._width = lib.llama_model_n_embd(model.handle)
        self._context = context
        self._copied: set[int] = set()

    def prepare(self, spans: Sequence[Span]) -> None:
        """Have the engine copy out the layers that these spans read.

        A change makes the engine plan its graph again, while a copy costs next to nothing. So a layer stays on.
        """
        for layer in {query.layer for span in spans for query in span.layers} - self._copied:
            if not (self.readable and 0 <= layer < self._count):
                raise StepError(f"the engine cannot give the hidden states of layer {layer} of this model")
            lib.llama_set_embeddings_layer_inp(self._context, layer, True)
            self._copied.add(layer)

    def sum(self, query: LayerQuery, start: int) -> Floats:
        """Of the query's rows in the latest batch, where their span began at row `start`."""
        pointer = lib.llama_get_embeddings_layer_inp(self._context, query.layer)
        rows = np.ctypeslib.as_array(pointer, (start + query.rows.stop, self._width))[start + query.rows.start :]
        if not np.isfinite(rows).all():
            raise NotFinite
        # A few tokens have states that are thousands of times larger than the rest, and would drown them.
        total: Floats = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)).sum(axis=0)
        return total
