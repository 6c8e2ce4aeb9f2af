"""Text to tokens and back, from tables built once."""

import ctypes
from array import array
from dataclasses import dataclass
from typing import Any

from slotwise.slots.llama.binding.native import EngineError, lib, quick
from slotwise.slots.llama.models.long_text import SHORT_TEXT, on_deep_stack, pieces_of

_UNKNOWN, _CONTROL, _USER_DEFINED, _LSTRIP, _RSTRIP = 1, 8, 16, 128, 256

_c = ctypes
_to_piece = quick("llama_token_to_piece", _c.c_int, _c.c_void_p, _c.c_int, _c.c_char_p, *[_c.c_int] * 2, _c.c_bool)
_attributes = quick("llama_vocab_get_attr", _c.c_int, _c.c_void_p, _c.c_int)
_is_end = quick("llama_vocab_is_eog", _c.c_bool, _c.c_void_p, _c.c_int)


@dataclass(frozen=True, slots=True)
class SpecialToken:
    """A token that the tokeniser finds by its whole text."""

    id: int
    control: bool  # otherwise it is found even in plain text
    strips_left: bool
    strips_right: bool


class Vocabulary:
    def __init__(self, handle: Any) -> None:
        if lib.llama_vocab_type(handle) == lib.LLAMA_VOCAB_TYPE_NONE:
            raise EngineError("it has no tokenizer")
        self.handle = handle
        self.size: int = lib.llama_vocab_n_tokens(handle)
        self.kind: int = lib.llama_vocab_type(handle)
        self.bos: int = lib.llama_vocab_bos(handle)
        self.eos: int = lib.llama_vocab_eos(handle)
        self.adds_bos: bool = lib.llama_vocab_get_add_bos(handle) and self.bos >= 0
        self.sep: int = lib.llama_vocab_sep(handle)
        self.adds_eos: bool = lib.llama_vocab_get_add_eos(handle)
        self.adds_sep: bool = lib.llama_vocab_get_add_sep(handle) and self.sep >= 0
        names = {"prefix": "pre", "suffix": "suf", "middle": "mid", "repository": "rep", "file": "sep"}
        self.infill: dict[str, int] = {
            name: getattr(lib, f"llama_vocab_fim_{fim}")(handle) for name, fim in names.items()
        }
        self.end_tokens = frozenset(token for token in range(self.size) if _is_end(handle, token))
        self.pieces = self._read_pieces()
        self.plain_pieces = self.pieces.copy()  # with control tokens silent, as replies show them
        self.special: dict[str, SpecialToken] = {}
        for token in range(self.size):
            flags = _attributes(handle, token)
            control = bool(flags & (_CONTROL | _UNKNOWN))
            if control:
                self.plain_pieces[token] = b""
            if (control or flags & _USER_DEFINED) and (text := self.text(token)):
                self.special[text] = SpecialToken(token, control, bool(flags & _LSTRIP), bool(flags & _RSTRIP))
        self.longest_piece = max(map(len, self.pieces))
        count = ctypes.c_int32()
        suppressed = lib.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed: list[int] = suppressed[: count.value] if count.value else []

    def _read_pieces(self) -> list[bytes]:
        pieces = []
        buffer = ctypes.create_string_buffer(64)
        for token in range(self.size):
            while (length := _to_piece(self.handle, token, buffer, len(buffer), 0, True)) < 0:
                buffer = ctypes.create_string_buffer(-length)
            pieces.append(ctypes.string_at(buffer, length))
        return pieces

    def text(self, token: int) -> str:
        """A token's text, or nothing for the -1 that stands for a token the model lacks."""
        return self.pieces[token].decode(errors="replace") if 0 <= token < self.size else ""

    def tokenize(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        if len(text) <= SHORT_TEXT:
            return self._tokenize(text, add_special, parse_special)
        return on_deep_stack(lambda: self._tokenize_long(text, add_special, parse_special))

    def _tokenize_long(self, text: str, add_special: bool, parse_special: bool) -> list[int]:
        pieces = list(pieces_of(text))
        if len(pieces) == 1:
            return self._tokenize(text, add_special, parse_special)
        tokens = [token for piece in pieces for token in self._tokenize(piece, False, parse_special)]
        around = self._tokenize("", add_special, False)
        leading = int(around[:1] == [self.bos])
        return around[:leading] + tokens + around[leading:]

    def _tokenize(self, text: str, add_special: bool, parse_special: bool) -> list[int]:
        data = text.encode(errors="replace")
        capacity = len(data) + 8
        while True:
            tokens = array("i", bytes(4 * capacity))
            target = (ctypes.c_int32 * capacity).from_buffer(tokens)
            count = lib.llama_tokenize(self.handle, data, len(data), target, capacity, add_special, parse_special)
            if count >= 0:
                return tokens[:count].tolist()
            capacity = -count
