"""The user's question and labelled examples, read and checked before any model is loaded."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import orjson

from slotwise.server.decisions.questions import Kind, Question
from slotwise.server.errors import StartupError
from slotwise.server.modes.calibrate.tables import Record, column_name, read_records, read_text
from slotwise.server.tasks.decide.calibration import keys_of

_STATE_NAMES = ("state", "text", "input", "message", "content", "body", "ticket", "sentence", "utterance", "review")
_LABEL_NAMES = ("label", "answer", "class", "category", "target", "intent", "expected")
_NO = ("false", "no", "n", "f", "0")
_YES = ("true", "yes", "y", "t", "1")


@dataclass(frozen=True, slots=True)
class Example:
    line: int
    state: Any
    label: str  # a key of the question's probabilities


@dataclass(frozen=True, slots=True)
class Examples:
    labelled: list[Example]
    skipped: list[int]  # the lines that lack a state or a label
    state_column: str
    label_column: str


def read_question(source: str) -> Question:
    """From JSON or a file of it: one question, bare, under its id, or in a whole request."""
    try:
        value = orjson.loads(source if source.lstrip().startswith("{") else read_text(Path(source)))
    except orjson.JSONDecodeError as error:
        raise StartupError(f"--question: not valid JSON: {error}") from None
    id = "question"
    if isinstance(value, dict) and not isinstance(value.get("type"), str):
        value = value.get("questions", value)
        if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            if len(value) != 1:
                raise StartupError(f"--question: holds {len(value)} questions; calibrate one at a time")
            [(id, value)] = value.items()
    if not isinstance(value, dict) or value.get("type") not in get_args(Kind):
        raise StartupError("--question: expected an object whose type is choice, score or noul")
    question = Question(id, value["type"], value.get("instructions"), value.get("criteria"))
    try:
        if len(keys_of(question)) < 2:
            raise ValueError("with fewer than two options there is nothing to calibrate")
    except ValueError as error:
        raise StartupError(f"--question: {error}") from None
    return question


def read_examples(path: Path, question: Question, state_column: str = "", label_column: str = "") -> Examples:
    state_column, label_column = column_name(state_column), column_name(label_column)
    spellings = _spellings(question)
    headings = {*_STATE_NAMES, *_LABEL_NAMES, state_column, label_column} - {""}

    def is_label(cell: Any) -> bool:
        return any(spelling(cell) is not None for spelling in spellings)

    records = read_records(path, is_label, lambda cell: column_name(cell) in headings)
    if not records:
        raise StartupError(f"{path}: there are no examples in it")
    columns = [name for name in dict.fromkeys(n for r in records for n in r.fields) if any(_cells(records, name))]
    others = [name for name in columns if name != state_column]
    likely = [name for name in others if 2 * sum(map(is_label, cells := _cells(records, name))) > len(cells)]
    label_column = _choose(path, "label", label_column, columns, [n for n in others if n in _LABEL_NAMES] or likely)
    others = [name for name in columns if name != label_column]
    worded = [name for name in others if not all(cell.isdigit() for cell in _cells(records, name))]  # not row numbers
    state_column = _choose(path, "state", state_column, columns, [n for n in others if n in _STATE_NAMES] or worded)
    if state_column == label_column:
        raise StartupError(f"{path}: {state_column!r} cannot hold both the states and the labels")

    whole = [r for r in records if _filled(r.fields.get(state_column)) and _filled(r.fields.get(label_column))]
    # One way of spelling serves the whole file, since "1" may be both a level's number and another's text.
    spelling = max(spellings, key=lambda way: sum(way(r.fields[label_column]) is not None for r in whole))
    labelled = []
    for record in whole:
        if (label := spelling(record.fields[label_column])) is None:
            raise StartupError(
                f"{path}, line {record.line}: the label {record.fields[label_column]!r} is not one of "
                + ", ".join(keys_of(question))
                + (" (levels count from 0)" if question.kind == "score" else "")
            )
        labelled.append(Example(record.line, record.fields[state_column], label))
    skipped = sorted({record.line for record in records} - {record.line for record in whole})
    return Examples(labelled, skipped, state_column, label_column)


def _filled(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value is not None


def _cells(records: list[Record], column: str) -> list[str]:
    return [_written(value) for record in records if _filled(value := record.fields.get(column))]


def _choose(path: Path, role: str, chosen: str, columns: list[str], candidates: list[str]) -> str:
    listed = ", ".join(map(repr, columns))
    if chosen and chosen not in columns:
        raise StartupError(f"{path}: --{role}-column {chosen!r} is not among {listed}")
    if not chosen and len(candidates) != 1:
        raise StartupError(f"{path}: cannot tell which of {listed} holds the {role}s; name it with --{role}-column")
    return chosen or candidates[0]


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _loosely(text: str) -> str:
    """Disregards case, spacing, and the decimals that spreadsheets give whole numbers."""
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    if whole := re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,]0+)?(?:e\+0+)?", text):
        return whole[1] + whole[2]
    return re.sub(r"[\s_-]+", "", text) or text


def _spellings(question: Question) -> list[Callable[[Any], str | None]]:
    """The ways in which a file may spell the labels. Each gives a cell's key, or None."""
    keys = keys_of(question)
    if question.kind == "noul":
        return [_lookup([(word, key) for key, words in zip(keys, (_NO, _YES), strict=True) for word in words])]
    numbered = [(key, key) for key in keys]
    if question.kind == "choice":
        return [_lookup(numbered)]
    named = [(_written(level), key) for key, level in zip(keys, question.criteria, strict=True)]
    return [_lookup(named), _lookup(numbered)]


def _lookup(pairs: list[tuple[str, str]]) -> Callable[[Any], str | None]:
    exact = dict(pairs)
    loose: dict[str, str | None] = {}
    for text, key in pairs:
        loose[_loosely(text)] = key if loose.get(_loosely(text), key) == key else None
    return lambda cell: exact.get(_written(cell), loose.get(_loosely(_written(cell))))
