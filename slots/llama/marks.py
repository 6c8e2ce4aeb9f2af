"""Decodes a span whose cells carry marks for a decision model's graph."""

import ctypes
from typing import Any

from slotwise.slots.llama.native import lib, quick
from slotwise.slots.step import Span

# These come from a staging header that has no C linkage.
_SETTERS = {
    "order": "_Z34llama_batch_ext_set_decision_orderP15llama_batch_exti20llama_decision_order",
    "group": "_Z34llama_batch_ext_set_decision_groupP15llama_batch_extii",
}
_DECODE = 1


def supports_marks(kind: str) -> bool:
    return hasattr(lib._lib, _SETTERS[kind])


def decode_marked(context: Any, span: Span) -> int:
    assert span.marks
    set_mark = quick(_SETTERS[span.marks.kind], ctypes.c_bool, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)
    wanted = {probe.index for probe in span.probes}
    batch = lib.llama_batch_ext_init(context)
    try:
        for offset, (token, mark) in enumerate(zip(span.content.tokens, span.marks.values, strict=True)):
            index = lib.llama_batch_ext_add_token(batch, span.sequence, token)
            lib.llama_batch_ext_set_pos(batch, index, ctypes.byref(ctypes.c_int32(span.position + offset)))
            if span.embed or offset in wanted:
                lib.llama_batch_ext_set_output_logits(batch, index, True)
            if mark and not set_mark(batch, index, mark):
                return -1
        return int(lib.llama_process(context, _DECODE, batch))
    finally:
        lib.llama_batch_ext_free(batch)
