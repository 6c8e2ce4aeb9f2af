"""Each value of `<architecture>.decision.type` that is served: its readout, and how it differs."""

from dataclasses import replace

from slotwise.server.tasks.decide.trained.answers import entropy_confidence
from slotwise.server.tasks.decide.trained.formatting import (
    BlankMasks,
    BrokenBars,
    Outline,
    QuotedJson,
    SortedKeys,
    ZeroWidthBreaks,
)
from slotwise.server.tasks.decide.trained.labels import (
    MAX_OPTIONS,
    Codes,
    LetteredWords,
    LetterLabels,
    Listed,
    WordLabels,
)
from slotwise.server.tasks.decide.trained.logits import LabelLogits, PackedLogits
from slotwise.server.tasks.decide.trained.markers import BudgetedMasks, HeadedMasks, Pointer
from slotwise.server.tasks.decide.trained.readout import Readout
from slotwise.server.tasks.decide.trained.spans import SpanHead
from slotwise.server.tasks.decide.trained.traits import Traits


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

TYPES: dict[str, tuple[type[Readout], Traits]] = {
    "openjev": (LabelLogits, Traits(labels=LetterLabels, noul_order="true first", images=True)),
    "pplx-decider": (LabelLogits, Traits(labels=Codes, images=True, default_instructions=True)),
    "granite-switch": (LabelLogits, Traits(labels=Codes, noul_order="true first")),
    "nimble": (LabelLogits, Traits(labels=Codes, sees_all_questions=True)),
    "lev": (LabelLogits, _LEV),
    "vllm-d3": (LabelLogits, replace(_VLLM, labels=Codes, null_state=True, default_instructions=True)),
    "h2o-lightning": (LabelLogits, _H2O),
    "lfm2-d1": (LabelLogits, Traits(labels=WordLabels, noul_order="true first", null_state=True, images=True)),
    "lfm3-d1": (PackedLogits, _LFM3),
    "lfm3-d1-omni": (PackedLogits, _LFM3),
    "kev": (Pointer, Traits(formatter=Outline)),
    "laya": (HeadedMasks, Traits(formatter=BlankMasks)),
    "lfm2-d1-omni": (BudgetedMasks, Traits(formatter=BrokenBars, null_state=True, yes_no=True)),
    "clef": (
        SpanHead,
        Traits(formatter=SortedKeys, noul_order="true first", sorts_choices=True, sees_all_questions=True),
    ),
    "vllm-decision2": (SpanHead, replace(_VLLM, formatter=SortedKeys, noul_order="as given")),
}
