"""A table as it was read, and what can be wrong with one."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "none": "\0"}  # no text holds the last
ONE_COLUMN = DELIMITERS["none"]
NO_HEADER = 0

STATE_NAMES = ("state", "text", "input", "message", "content", "body", "ticket", "sentence", "utterance", "review")
LABEL_NAMES = ("label", "answer", "class", "category", "target", "intent", "expected")

Cells = tuple[int, list[str]]  # a row of a CSV file: its first line, and its cells


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    fields: dict[str, Any]  # by column; a short row lacks some
    source: str = ""  # a JSON object as it was written


@dataclass(frozen=True, slots=True)
class Table:
    kind: Literal["csv", "jsonl", "json"]
    columns: dict[str, str]  # a unique name for each, and its heading in the file, which may be blank or repeated
    rows: list[Row]
    delimiter: str = ","
    header: int = NO_HEADER  # its line
    plain_utf8: bool = True  # as against another encoding, or a byte order mark


def column_name(text: str) -> str:
    """Equal for headings that differ only in case or spacing."""
    return " ".join(text.replace("_", " ").casefold().split())


def written(value: Any) -> str:
    """A cell as text, whichever kind of file it came from."""
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_usual_heading(cell: str) -> bool:
    return len(cell) < 100 and column_name(cell) in (*STATE_NAMES, *LABEL_NAMES, "id")


@dataclass(frozen=True, slots=True)
class Layout:
    """What the caller knows of a CSV file. What it leaves as None, the file itself must make plain."""

    delimiter: str | None = None
    header: int | None = None  # a line, or NO_HEADER
    is_heading: Callable[[str], bool] = is_usual_heading
    is_label: Callable[[str], bool] | None = None  # recognises a cell that only a row of data would hold


class TableError(Exception):
    """`option` names the field of Layout that would settle the matter, if one would."""

    def __init__(self, problem: str, line: int = 0, option: Literal["delimiter", "header", ""] = "") -> None:
        super().__init__(problem)
        self.line = line
        self.option = option


def parse_delimiter(text: str) -> str:
    delimiter = DELIMITERS.get(text.lower(), "\t" if text == r"\t" else text)
    if len(delimiter) != 1 or delimiter in '"\r\n ' or delimiter.isalnum():
        raise ValueError(f"expected {', '.join(DELIMITERS)}, or one punctuation mark")
    return delimiter


vars(parse_delimiter)["choices"] = tuple(DELIMITERS)  # for the shell's completion


def parse_header(text: str) -> int:
    if text.lower() == "none":
        return NO_HEADER
    if not text.isdecimal():
        raise ValueError("expected the number of a line, or none")
    return int(text)
