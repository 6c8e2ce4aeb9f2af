"""The user's questions and tables, read and checked before any model is loaded."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from slotwise.server.decisions.questions import Kind, Question
from slotwise.server.errors import StartupError
from slotwise.server.flags.text_files import decode_text
from slotwise.server.models.cache import expanded
from slotwise.server.modes.terminal import note
from slotwise.server.tables.reading import read_table, text_of
from slotwise.server.tables.table import STATE_NAMES, Layout, Table, TableError, column_name, written
from slotwise.server.tasks.decide.calibration import identity

UNNAMED = "question"  # the id of a bare question that came from no file
_REMEDIES = {
    "delimiter": "; --delimiter takes comma, semicolon, tab, bar, or none for one column",
    "header": "; pass --header with the line of the header, or --header none",
}
_CODE_OR_DATE = re.compile(
    r"[A-Z#]{0,10}[-_ ]?\d[\dA-Z_-]*|.{0,12}(\d[-/.]\w{1,3}[-/.]\d|\d:\d\d|\w{3} \d\d?, \d{4}|\d \w{3,9} \d{4}).{0,20}"
)
_RARER_STATE_NAMES = ("description", "query", "question")  # too weak to choose a column by


def read_text(path: Path) -> str:
    try:
        return text_of(_read_bytes(path))
    except TableError as error:
        raise StartupError(f"{path}: {error}") from None


def open_table(path: Path, layout: Layout, *columns: str) -> Table:
    """`columns` are headings that the user has named."""
    named = {column_name(column) for column in columns if column}
    usual = layout.is_heading
    layout = replace(layout, is_heading=lambda cell: usual(cell) or column_name(cell) in named)
    try:
        table = read_table(data := _read_bytes(path), path.name, layout)
    except TableError as error:
        place = f"{path}, line {error.line}" if error.line else path
        raise StartupError(f"{place}: {error}{_REMEDIES.get(error.option, '')}") from None
    if decode_text(data) is None:
        note(f"{path} is not Unicode, so it is read as Windows-1252. If that garbles it, save it as UTF-8.")
    return table


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}") from None


def read_questions(source: str, flag: str) -> dict[str, Any]:
    """By id, from JSON or a file of it: one bare question, several under their ids, or a whole request.

    A bare question takes its file's name, by which the server notices a changed wording.
    """
    is_json = source.lstrip().startswith("{")
    text, name = (source, UNNAMED) if is_json else (read_text(path := expanded(source)), path.stem)
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise StartupError(f"{flag}: not valid JSON: {error}") from None
    if isinstance(value, dict):
        value = {name: value} if isinstance(value.get("type"), str) else value.get("questions", value)
    if not value or not isinstance(value, dict):
        raise StartupError(f"{flag}: expected a question as a JSON object, or several under their names")
    for id, question in value.items():
        if not isinstance(question, dict) or question.get("type") not in get_args(Kind):
            raise StartupError(f"{flag}: {id!r} must be an object whose type is choice, score or noul")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")
    return dict(pairs)


def as_question(id: str, fields: dict[str, Any]) -> Question:
    return Question(id, fields["type"], fields.get("instructions"), fields.get("criteria"))


def same_wording(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return identity(as_question("", one)) == identity(as_question("", other))


def is_filled(value: Any) -> bool:
    return value not in (None, "")


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


class Columns:
    """A table's columns, under names that disregard case and spacing. JSON keys may be spelled in several ways."""

    def __init__(self, path: Path, table: Table) -> None:
        self._path = path
        names = {key: column_name(key) for key in table.columns}
        self._headings = {names[key]: column_name(heading) for key, heading in table.columns.items()}
        self.rows = [{names[key]: _trimmed(value) for key, value in row.fields.items()} for row in table.rows]
        self.filled = [name for name in self._headings if self.cells(name)]

    def cells(self, column: str) -> list[str]:
        return [written(row[column]) for row in self.rows if is_filled(row.get(column))]

    def state(self, chosen: str, taken: str = "") -> str:
        """`taken` is the column of labels, if one is known."""
        worded = [name for name in self.filled if not all(map(_CODE_OR_DATE.fullmatch, self.cells(name)))]
        # A column such as "ticket" may hold only numbers or codes, with the text beside it.
        numbers = {heading for name, heading in self._headings.items() if name in self.filled and name not in worded}
        usual = tuple(name for name in STATE_NAMES if name not in numbers or set(worded) <= {taken})
        if not set(usual) & set(self._headings.values()):  # an empty one shows that the states are missing
            usual = tuple(name for name in _RARER_STATE_NAMES if name in self._headings and name not in self.filled)
        if not taken or any(heading and name not in self.filled for name, heading in self._headings.items()):
            # The states may be missing, and a column of labels or codes must not stand in for them.
            worded = [name for name in worded if any(" " in cell for cell in self.cells(name))]
        return self.choose("state", chosen, usual, worded, taken)

    def choose(self, role: str, chosen: str, usual: tuple[str, ...], likely: list[str], taken: str = "") -> str:
        """The column that the user chose, or else the only one with a usual heading, or else the only likely one."""
        chosen, listed = column_name(chosen), ", ".join(map(repr, self._headings))
        if chosen and chosen not in self._headings:
            raise StartupError(f"{self._path}: --{role}-column {chosen!r} is not among {listed}")
        named = [name for name, heading in self._headings.items() if heading in usual and name != taken]
        candidates = [chosen] if chosen else named or [name for name in likely if name != taken]
        filled = [name for name in candidates if name in self.filled]
        if len(filled) == 1:
            return filled[0]
        problem = f"cannot tell which of {listed} holds the {role}s"
        if candidates and not filled:
            problem = f"the column {candidates[0]!r} is empty; if another holds the {role}s"
            raise StartupError(f"{self._path}: {problem}, name it with --{role}-column")
        raise StartupError(f"{self._path}: {problem}; name it with --{role}-column")
