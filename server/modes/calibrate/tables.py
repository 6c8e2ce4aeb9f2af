"""CSV and JSON Lines as people and spreadsheets save them, to records."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.server.errors import StartupError
from slotwise.server.flags.text_files import UNICODE, decode_text

_DELIMITERS = ",;\t|"
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*)*")
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_Row = tuple[int, list[str]]  # its first line, and its cells


@dataclass(frozen=True, slots=True)
class Record:
    line: int
    fields: dict[str, Any]  # by column_name()


def column_name(text: str) -> str:
    return " ".join(text.replace("_", " ").casefold().split())


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}") from None
    if data.startswith(_SPREADSHEETS):
        raise StartupError(f"{path} is a spreadsheet or an archive; save it as CSV")
    text = decode_text(data, (*UNICODE, "windows-1252"))  # the last is Excel's default for CSV
    if text is None or "\0" in text:
        raise StartupError(f"{path} is not text in a known encoding; save it as UTF-8")
    return text.rstrip("\x1a")


def read_records(path: Path, is_label: Callable[[str], bool], is_heading: Callable[[str], bool]) -> list[Record]:
    """`is_label` and `is_heading` recognise cells, which tells a CSV file's header from titles and examples."""
    text = read_text(path)
    start = _skip(text, 0)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r"\[?\s*\{", text[start:]):
        return list(_json_records(path, text))
    return list(_csv_records(path, text, is_label, is_heading))


def _skip(text: str, at: int) -> int:
    match = _BETWEEN_VALUES.match(text, at)
    return match.end() if match else at


def _json_records(path: Path, text: str) -> Iterator[Record]:
    """Objects one after another, on a line each or not, or in an array."""
    decoder, line, counted = json.JSONDecoder(strict=False), 1, 0
    at = _skip(text, 0)
    if text.startswith("[", at) and text.rstrip().endswith("]"):
        text, at = text.rstrip()[:-1], _skip(text, at + 1)
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, end = decoder.raw_decode(text, at)
            json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            raise StartupError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise StartupError(f"{path}, line {line}: holds half a character, or a value too large to read") from None
        if not isinstance(value, dict):
            raise StartupError(f'{path}, line {line}: expected an object such as {{"text": ..., "label": ...}}')
        yield Record(line, {column_name(key): item for key, item in value.items()})
        at = _skip(text, end)


def _csv_records(
    path: Path, text: str, is_label: Callable[[str], bool], is_heading: Callable[[str], bool]
) -> Iterator[Record]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))

    def fit(delimiter: str) -> tuple[int, int]:
        """The right delimiter sets the most labels apart or, failing that, gives the most rows one width."""
        rows = [cells for _, cells in _rows(path, text, delimiter, strict=False) if len(cells) > 1]
        widths = Counter(map(len, rows))
        return sum(any(map(is_label, cells)) for cells in rows), max(widths.values(), default=0)

    rows = _rows(path, text, max(_DELIMITERS, key=fit), strict=True)
    tabular = [index for index, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1]
    if not tabular:
        raise StartupError(f"{path}: expected a column of states and a column of labels")
    first_example = next((index for index in tabular if any(map(is_label, rows[index][1]))), tabular[0] + 1)
    above = [index for index in tabular if index < first_example]
    if above:
        at = max(above, key=lambda index: (sum(map(is_heading, rows[index][1])), index))
        if len(above) > 1 and not any(map(is_heading, rows[at][1])):
            raise StartupError(
                f"{path}: cannot tell which row is the header, as none up to line {rows[at][0]} holds one of the "
                "question's labels; check those, or name a column with --label-column"
            )
        header, rows = rows[at][1], rows[at + 1 :]
    else:
        header, rows = [""] * len(rows[first_example][1]), rows[first_example:]
    names = [column_name(cell) or f"column {number}" for number, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise StartupError(f"{path}: more than one column is named {repeated[0]!r}")
    for line, cells in rows:
        if any(cells[len(names) :]):
            raise StartupError(
                f"{path}, line {line}: {len(cells)} cells for {len(names)} columns; quote text with a separator in it"
            )
        if cells != header:  # files that were joined repeat it
            yield Record(line, dict(zip(names, cells, strict=False)))


def _rows(path: Path, text: str, delimiter: str, strict: bool) -> list[_Row]:
    """The rows that are not blank. A quote left open would swallow the rows after it, so `strict` refuses it."""
    lines = io.StringIO(text).readlines()
    reader = csv.reader([*lines, "\n", "\0"], delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        if cells and "\0" in cells[-1]:
            if strict and cells != ["\0"]:
                raise StartupError(f"{path}, line {line}: a quote is never closed")
        elif any(cells := [cell.strip().lstrip("\ufeff") for cell in cells]):
            rows.append((line, cells))
        line = reader.line_num + 1
    return rows
