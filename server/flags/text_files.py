"""Reads the text files that flags name, however an editor saved them."""

from pathlib import Path

from slotwise.server.errors import StartupError


def read_text_file(path: str | Path, flag: str) -> str:
    try:
        data = Path(path).read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise StartupError(f"{flag} {path}: {error.strerror}") from None
    except UnicodeError:
        raise StartupError(f"{flag} {path}: it is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
