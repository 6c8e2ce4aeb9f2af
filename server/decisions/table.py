"""Each value of `<architecture>.decision.type` that is served: its readout, and how it differs."""

from dataclasses import replace
from enum import Enum, auto

from slotwise.server.decisions.formatting import (
    BlankMasks,
    BrokenBars,
    Outline,
    QuotedJson,
    SortedKeys,
    ZeroWidthBreaks,
)
from slotwise.server.decisions.labels import MAX_OPTIONS, Codes, LetteredWords, LetterLabels, Listed, WordLabels
from slotwise.server.decisions.questions import entropy_confidence
from slotwise.server.decisions.traits import Traits


class ReadoutKind(Enum):
    """How an answer is read from the model. tasks/decide/trained/ has a class for each."""

    LABEL_LOGITS = auto()
    PACKED_LOGITS = auto()
    POINTER = auto()
    HEADED_MASKS = auto()
    BUDGETED_MASKS = auto()
    SPAN_HEAD = auto()

    @property
    def reads_vectors(self) -> bool:
        return self not in (ReadoutKind.LABEL_LOGITS, ReadoutKind.PACKED_LOGITS)


def _lev_bucket(options: int) -> str:
    return "small" if options <= 8 else "mid" if options <= 26 else "large"


_VLLM = Traits(confidence=entropy_confidence, text_legend=True)
_LEV = Traits(
    labels=Codes, formatter=SortedKeys, default_instructions=True, both_orders=True, bucket=_lev_bucket, noul_ratings=9
)
_H2O = Traits(
    labels=Listed,
    formatter=QuotedJson,
    noul_order="true first",
    max_levels=MAX_OPTIONS,
    images=True,
    assumes_choice=True,
    yes_no=True,
    default_instructions=True,
)
_LFM3 = Traits(
    labels=LetteredWords,
    formatter=ZeroWidthBreaks,
    noul_order="true first",
    null_state=True,
    confidence=max,
    median_score=True,
)

TYPES: dict[str, tuple[ReadoutKind, Traits]] = {
    "openjev": (ReadoutKind.LABEL_LOGITS, Traits(labels=LetterLabels, noul_order="true first", images=True)),
    "pplx-decider": (ReadoutKind.LABEL_LOGITS, Traits(labels=Codes, images=True, default_instructions=True)),
    "granite-switch": (ReadoutKind.LABEL_LOGITS, Traits(labels=Codes, noul_order="true first", generates=True)),
    "nimble": (ReadoutKind.LABEL_LOGITS, Traits(labels=Codes, sees_all_questions=True)),
    "lev": (ReadoutKind.LABEL_LOGITS, _LEV),
    "vllm-d3": (ReadoutKind.LABEL_LOGITS, replace(_VLLM, labels=Codes, null_state=True, default_instructions=True)),
    "h2o-lightning": (ReadoutKind.LABEL_LOGITS, _H2O),
    "lfm2-d1": (
        ReadoutKind.LABEL_LOGITS,
        Traits(labels=WordLabels, noul_order="true first", null_state=True, images=True),
    ),
    "lfm3-d1": (ReadoutKind.PACKED_LOGITS, _LFM3),
    "lfm3-d1-omni": (ReadoutKind.PACKED_LOGITS, _LFM3),
    "kev": (ReadoutKind.POINTER, Traits(formatter=Outline)),
    "laya": (ReadoutKind.HEADED_MASKS, Traits(formatter=BlankMasks)),
    "lfm2-d1-omni": (ReadoutKind.BUDGETED_MASKS, Traits(formatter=BrokenBars, null_state=True, yes_no=True)),
    "clef": (
        ReadoutKind.SPAN_HEAD,
        Traits(formatter=SortedKeys, noul_order="true first", sorts_choices=True, sees_all_questions=True),
    ),
    "vllm-decision2": (ReadoutKind.SPAN_HEAD, replace(_VLLM, formatter=SortedKeys, noul_order="as given")),
}
