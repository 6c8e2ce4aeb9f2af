"""The user's question and labelled examples, read and checked before any model is loaded."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from slotwise.server.decisions.questions import Question
from slotwise.server.errors import StartupError
from slotwise.server.modes.decide.inputs import (
    Columns,
    as_question,
    is_filled,
    open_table,
    read_questions,
    read_text,
)
from slotwise.server.tables.table import LABEL_NAMES, Layout, column_name, written
from slotwise.server.tasks.decide.calibration import FORMAT, keys_of
from slotwise.server.tasks.decide.lesson_file import LessonFile, read_calibration_file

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
    unit: str = "line"  # what an example's number counts


def read_question(source: str) -> Question:
    """From JSON or a file of it: one question, bare, under its id, or in a whole request."""
    questions = read_questions(source, "--question")
    if len(questions) > 1:
        raise StartupError(f"--question: holds {len(questions)} questions; calibrate one at a time")
    question = as_question(*questions.popitem())
    try:
        if len(keys_of(question)) < 2:
            raise ValueError("with fewer than two options there is nothing to calibrate")
    except ValueError as error:
        raise StartupError(f"--question: {error}") from None
    return question


def read_examples(
    path: Path, question: Question, state_column: str = "", label_column: str = "", layout: Layout = Layout()
) -> Examples:
    spellings = _spellings(question)

    def is_label(cell: Any) -> bool:
        return any(spelling(cell) is not None for spelling in spellings)

    table = open_table(path, replace(layout, is_label=is_label), state_column, label_column)
    if table.kind == "csv" and len(table.columns) < 2:
        raise StartupError(f"{path}: expected a column of states and a column of labels")
    if not table.rows:
        raise StartupError(f"{path}: there are no examples in it")
    columns = Columns(path, table)
    likely = [name for name in columns.filled if 2 * sum(map(is_label, cells := columns.cells(name))) > len(cells)]
    label_column = columns.choose("label", label_column, LABEL_NAMES, likely, taken=column_name(state_column))
    state_column = columns.state(state_column, taken=label_column)
    if state_column == label_column:
        raise StartupError(f"{path}: {state_column!r} cannot hold both the states and the labels")

    rows = [(r.line, f.get(state_column), f.get(label_column)) for r, f in zip(table.rows, columns.rows, strict=True)]
    whole = [(line, state, label) for line, state, label in rows if is_filled(state) and is_filled(label)]
    # One way of spelling serves the whole file, since "1" may be both a level's number and another's text.
    spelling = max(spellings, key=lambda way: sum(way(label) is not None for _, _, label in whole))
    labelled = []
    for line, state, label in whole:
        if (key := spelling(label)) is None:
            raise StartupError(
                f"{path}, line {line}: the label {label!r} is not one of "
                + ", ".join(keys_of(question))
                + (" (levels count from 0)" if question.kind == "score" else "")
            )
        labelled.append(Example(line, state, key))
    skipped = sorted({line for line, _, _ in rows} - {line for line, _, _ in whole})
    return Examples(labelled, skipped, state_column, label_column)


def read_kept_examples(path: Path, reworded: Question | None) -> tuple[Question, Examples] | None:
    """The question and the examples that a calibration file keeps, or None for any other kind of file."""
    if not re.search(rf'"format":\s*"{FORMAT}"', read_text(path)):
        return None
    try:
        file = read_calibration_file(path)
    except StartupError as error:
        raise StartupError(str(error).removeprefix("--calibration ")) from None
    if not isinstance(file, LessonFile):
        raise StartupError(f"{path} is of version 1, which keeps no examples; give the table that it was made from")
    question = reworded or file.lesson.question
    kept = [Example(number, example.state, example.label) for number, example in enumerate(file.examples, 1)]
    if unknown := [example.label for example in kept if example.label not in keys_of(question)]:
        raise StartupError(f"{path}: the label {unknown[0]!r} is not one of {', '.join(keys_of(question))}")
    return question, Examples(kept, [], "state", "label", "example")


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
    named = [(written(level), key) for key, level in zip(keys, question.criteria, strict=True)]
    return [_lookup(named), _lookup(numbered)]


def _lookup(pairs: list[tuple[str, str]]) -> Callable[[Any], str | None]:
    exact = dict(pairs)
    loose: dict[str, str | None] = {}
    for text, key in pairs:
        loose[_loosely(text)] = key if loose.get(_loosely(text), key) == key else None
    return lambda cell: exact.get(written(cell), loose.get(_loosely(written(cell))))
