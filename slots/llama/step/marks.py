"""The engine's calls for decision models: marked cells, labels and marker tokens."""

import ctypes
from itertools import count, takewhile
from typing import Any

from slotwise.slots.llama.binding import shim
from slotwise.slots.llama.binding.native import lib, quick
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.step import Span

DECODE = 1

_pointer, _int, _bool = ctypes.c_void_p, ctypes.c_int32, ctypes.c_bool
add_token = quick("llama_batch_ext_add_token", _int, _pointer, _int, _int)
set_position = quick("llama_batch_ext_set_pos", _bool, _pointer, _int, ctypes.POINTER(_int))
set_output = quick("llama_batch_ext_set_output_logits", _bool, _pointer, _int, _bool)


def supports_marks(kind: str) -> bool:
    return hasattr(shim.library(), f"slotwise_set_decision_{kind}")


def decision_labels(model: Model) -> list[str]:
    """`<architecture>.decision.labels`, which is an array and so is missing from the model's metadata."""
    if not shim.library():
        return []
    label = shim.library().slotwise_decision_label
    texts = takewhile(lambda text: text is not None, (label(model.handle, index) for index in count()))
    return [text.decode(errors="replace") for text in texts]


def mask_token(vocabulary: Vocabulary) -> int:
    return int(lib.llama_vocab_mask(vocabulary.handle))


def separator_token(vocabulary: Vocabulary) -> int:
    return int(lib.llama_vocab_sep(vocabulary.handle))


def decode_marked(context: Any, span: Span) -> int:
    assert span.marks
    marks = span.marks.values
    wanted = {query.index for query in span.queries}
    batch = lib.llama_batch_ext_init(context)
    try:
        for index, token in enumerate(span.content.tokens):
            if add_token(batch, span.sequence, token) != index:
                return -1
            set_position(batch, index, _int(span.position + index))
            if span.embed or index in wanted:
                set_output(batch, index, True)
        if any(marks):
            set_mark = getattr(shim.library(), f"slotwise_set_decision_{span.marks.kind}")
            if not all(set_mark(batch, index, mark) for index, mark in enumerate(marks) if mark):
                return -1
        return int(lib.llama_process(context, DECODE, batch))
    finally:
        lib.llama_batch_ext_free(batch)
