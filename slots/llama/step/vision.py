"""A projector: turns an image into media spans, encodes them, and feeds them to the model."""

import ctypes
import hashlib
import logging
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.slots.llama.binding.memory import most_image_tokens
from slotwise.slots.llama.binding.native import EngineError, load_mtmd, take_error
from slotwise.slots.llama.models.model import Model
from slotwise.slots.request import Floats
from slotwise.slots.step import Span, StepError
from slotwise.slots.tokens import Media, TokenCache

log = logging.getLogger("slotwise")

_TEXT_CHUNK = 0
_MOST_ELONGATED = 200  # a thinner image can be scaled to no rows at all


class _Chunk:
    """One preprocessed tile of an image, freed with the last request that needs it."""

    def __init__(self, mtmd: Any, borrowed: Any) -> None:
        self.handle = mtmd.mtmd_input_chunk_copy(borrowed)
        weakref.finalize(self, mtmd.mtmd_input_chunk_free, self.handle).atexit = False


@dataclass(frozen=True, slots=True)
class ProjectorOptions:
    threads: int = 1
    offload: bool = True
    flash_attention: str = "auto"
    min_tokens: int = -1  # for an image; below 1, the projector's own
    max_tokens: int = -1
    longest_pass: int = 0  # the micro-batch, if it is known


class Projector:
    def __init__(self, path: Path, model: Model, options: ProjectorOptions) -> None:
        self.path = path
        self._mtmd = mtmd = load_mtmd()
        self._width = model.width
        params = mtmd.mtmd_context_params_default()
        params.n_threads, params.print_timings, params.warmup = options.threads, False, False
        params.use_gpu = options.offload
        params.flash_attn_type = {"off": 0, "on": 1}.get(options.flash_attention, -1)
        params.image_min_tokens, params.image_max_tokens = options.min_tokens, options.max_tokens
        self._load(model, params)
        if 0 < options.longest_pass < self._tokens_in_one_pass(params):
            log.warning(
                "images get at most %d tokens, which must fit one pass: raise -b and -ub for more", options.longest_pass
            )
            params.image_max_tokens = options.longest_pass
            params.image_min_tokens = min(options.min_tokens, options.longest_pass)
            self.close()
            self._load(model, params)

    def _load(self, model: Model, params: Any) -> None:
        self._handle = self._mtmd.mtmd_init_from_file(bytes(self.path), model.handle, params)
        if not self._handle:
            raise EngineError(take_error())
        if not self._mtmd.mtmd_support_vision(self._handle):
            raise EngineError("it is not for images")

    def _tokens_in_one_pass(self, params: Any) -> int:
        """The most tokens of an image that cannot be split, because they attend to each other both ways."""
        return most_image_tokens(self.path, params) if self._mtmd.mtmd_decode_use_non_causal(self._handle, None) else 0

    def tokenize(self, width: int, height: int, rgb: bytes, longest_pass: int) -> TokenCache:
        """The image's spans, with the tokens that the model expects around and between them."""
        mtmd = self._mtmd
        if max(width, height) > _MOST_ELONGATED * min(width, height):
            raise EngineError(
                f"it is {width} by {height} pixels, and one side may be at most {_MOST_ELONGATED} times the other"
            )
        digest = hashlib.sha256(f"{width}x{height}".encode() + rgb).digest()
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        bitmap = mtmd.mtmd_bitmap_init(width, height, (ctypes.c_uint8 * len(rgb)).from_buffer_copy(rgb))
        chunks = mtmd.mtmd_input_chunks_init()
        try:
            if mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap), 1):
                raise EngineError(take_error())
            tokens = TokenCache()
            for index in range(mtmd.mtmd_input_chunks_size(chunks)):
                chunk = mtmd.mtmd_input_chunks_get(chunks, index)
                if mtmd.mtmd_input_chunk_get_type(chunk) == _TEXT_CHUNK:
                    count = ctypes.c_size_t()
                    found = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
                    if min(marks := found[: count.value], default=0) < 0:
                        raise EngineError("the model lacks a token that the projector puts around images")
                    tokens.tokens.extend(marks)
                    continue
                cells, positions = mtmd.mtmd_input_chunk_get_n_tokens(chunk), mtmd.mtmd_input_chunk_get_n_pos(chunk)
                if cells > longest_pass and mtmd.mtmd_decode_use_non_causal(self._handle, chunk):
                    raise EngineError(f"its {cells} tokens must fit one pass of {longest_pass}: raise -b and -ub")
                tokens.append_media(Media(digest + index.to_bytes(2), cells, positions, _Chunk(mtmd, chunk)))
            return tokens
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def encode(self, media: Media) -> Floats:
        if not isinstance(media.content, _Chunk) or self._mtmd.mtmd_encode_chunk(self._handle, media.content.handle):
            raise StepError(f"could not encode an image: {take_error()}")
        return np.ctypeslib.as_array(self._mtmd.mtmd_get_output_embd(self._handle), (media.cells * self._width,)).copy()

    def decode(self, context: Any, span: Span, batch: int) -> int:
        chunk = span.content.media[0].content
        assert isinstance(chunk, _Chunk) and isinstance(span.encoded, np.ndarray)
        code: int = self._mtmd.mtmd_helper_decode_image_chunk(
            self._handle,
            context,
            chunk.handle,
            span.encoded.ctypes.data_as(ctypes.POINTER(ctypes.c_float)),
            span.position,
            span.sequence,
            batch,
            ctypes.byref(ctypes.c_int32()),
            self._mtmd.mtmd_helper_post_decode_callback(),
            None,
        )
        return code

    def close(self) -> None:
        self._mtmd.mtmd_free(self._handle)
