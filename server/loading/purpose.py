"""What a model is served for, which follows from its metadata and a few flags."""

from dataclasses import dataclass

from slotwise.server.decisions.table import TYPES, ReadoutKind
from slotwise.server.decisions.traits import Traits
from slotwise.server.flags.table import Settings
from slotwise.slots.llama.models.model import Model

_DECISION_WINDOW = 8192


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
        readout, traits = TYPES.get(decision_type, (ReadoutKind.LABEL_LOGITS, Traits()))  # the decider refuses others
        return Purpose(
            decision_type,
            generates=traits.generates,
            outputs_vectors=readout.reads_vectors,
            pooling="none",
            default_window=_DECISION_WINDOW,
        )
    if settings.embeddings or settings.reranking or not model.causal:
        pooling = "rank" if settings.reranking else settings.pooling
        # A file that names its own pooling was trained to embed, and no longer to write.
        writes = model.causal and pooling != "rank" and f"{model.architecture}.pooling_type" not in model.metadata
        return Purpose(generates=writes, embeds=True, outputs_vectors=True, pooling=pooling)
    return Purpose(generates=True, pooling="none")
