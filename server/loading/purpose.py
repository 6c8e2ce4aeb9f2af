"""What a model is served for, which follows from its metadata and a few flags."""

from dataclasses import dataclass

from slotwise.server.flags.table import Settings
from slotwise.slots.llama.models.model import Model

_DECISION_WINDOW = 8192
_DECIDES_FROM_VECTORS = ("laya", "kev", "clef", "lfm2-d1-omni", "vllm-decision2")


@dataclass(frozen=True, slots=True)
class Purpose:
    decision_type: str = ""
    generates: bool = False
    embeds: bool = False  # serves embeddings or reranking
    outputs_vectors: bool = False
    pooling: str = ""
    default_window: int = 0


def purpose_of(model: Model, settings: Settings) -> Purpose:
    # A decision model may carry pooling hints too, so it is recognised first.
    if decision_type := model.metadata.get(f"{model.architecture}.decision.type"):
        vectors = decision_type in _DECIDES_FROM_VECTORS
        return Purpose(
            decision_type,
            generates=decision_type == "granite-switch",
            outputs_vectors=vectors,
            pooling="none",
            default_window=_DECISION_WINDOW,
        )
    if settings.embeddings or settings.reranking or not model.causal:
        return Purpose(embeds=True, outputs_vectors=True, pooling="rank" if settings.reranking else settings.pooling)
    return Purpose(generates=True, pooling="none")
