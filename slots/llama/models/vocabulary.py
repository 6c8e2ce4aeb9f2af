"""Text to tokens and back, from tables built once."""

import ctypes
import re
from array import array
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.llama.binding.native import EngineError, lib, quick
from slotwise.slots.llama.models.long_text import SHORT_TEXT, any_of, on_deep_stack, pieces_of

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

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        return re.compile(f"({any_of(self.special)})")

    @cached_property
    def _tag_pattern(self) -> re.Pattern[str]:
        return re.compile(any_of(text for text, token in self.special.items() if not token.control))

    def tokenize(self, text: str, *, add_special: bool = False, parse_special: bool = False) -> list[int]:
        if len(text) <= SHORT_TEXT:
            return self._tokenize(text, add_special, parse_special)
        pieces = pieces_of(text, self.special_pattern if parse_special else self._tag_pattern)
        if (previous := next(pieces)) == text:
            return self._tokenize(text, add_special, parse_special)
        tokens = self._tokenize(previous, False, parse_special)
        for piece in pieces:
            last = self.text(tokens[-1]) if tokens else ""
            lead = last if last in self.special and previous.endswith(last) else "\n"
            tokens += self._tokenize_after(lead, piece, parse_special)
            previous = piece
        around = self._tokenize("", add_special, False)
        leading = int(around[:1] == [self.bos])
        return around[:leading] + tokens + around[leading:]

    def _tokenize_after(self, lead: str, text: str, parse_special: bool) -> list[int]:
        """What comes before a text decides whether the tokeniser puts a space first, or strips one."""
        before, tokens = (self._tokenize(each, False, parse_special) for each in (lead, lead + text))
        return tokens[len(before) :] if tokens[: len(before)] == before else self._tokenize(text, False, parse_special)

    def _tokenize(self, text: str, add_special: bool, parse_special: bool) -> list[int]:
        stop_if_abandoned()
        call = partial(self._call_engine, text.encode(errors="replace"), add_special, parse_special)
        return call() if len(text) <= SHORT_TEXT else on_deep_stack(call)

    def _call_engine(self, data: bytes, add_special: bool, parse_special: bool) -> list[int]:
        capacity = len(data) + 8
        while True:
            tokens = array("i", bytes(4 * capacity))
            target = (ctypes.c_int32 * capacity).from_buffer(tokens)
            count = lib.llama_tokenize(self.handle, data, len(data), target, capacity, add_special, parse_special)
            if count >= 0:
                return tokens[:count].tolist()
            capacity = -count
