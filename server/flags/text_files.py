"""Reads the text files that flags name, however an editor saved them."""

import codecs
import logging
from pathlib import Path

from slotwise.server.errors import StartupError

UNICODE = ("utf-8", "utf-16le", "utf-16be")
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

logging.getLogger("bs4.dammit").disabled = True  # the caller reports what cannot be decoded, in one line


def decode_text(data: bytes, encodings: tuple[str, ...] = UNICODE) -> str | None:
    """The text with plain line breaks, or None if it is in none of these encodings. UTF-16 needs a byte order mark."""
    from bs4.dammit import UnicodeDammit  # slow to import, and most starts read no file

    if data in _EMPTY:
        return ""
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if found.original_encoding not in encodings or found.contains_replacement_characters:
        return None
    return (found.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")


def read_text_file(path: str | Path, flag: str) -> str:
    try:
        text = decode_text(Path(path).read_bytes())
    except OSError as error:
        raise StartupError(f"{flag} {path}: {error.strerror}") from None
    if text is None:
        raise StartupError(f"{flag} {path}: it is not UTF-8 text; save it as UTF-8")
    return text
