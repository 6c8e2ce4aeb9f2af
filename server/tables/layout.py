"""Finds a CSV file's delimiter and header. Each takes evidence: without it, the user is asked."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice, zip_longest
from typing import TypeVar

from slotwise.server.tables.csv_rows import split_rows
from slotwise.server.tables.table import DELIMITERS, NO_HEADER, ONE_COLUMN, Cells, Layout, TableError

T = TypeVar("T")

_SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 100
_TOP_ROWS = 20  # the header is among these
_SEPARATORS = [delimiter for delimiter in DELIMITERS.values() if delimiter != ONE_COLUMN]
_NAME = re.compile(r"(?:\S{1,30} ){0,2}\S{0,30}[^\s.!?]")  # up to three words, and no sentence


def find_delimiter(text: str, layout: Layout) -> str:
    """The one that sets labels apart, or else known headings, or else that is not merely punctuation."""
    samples = {delimiter: _sample(text, delimiter, layout) for delimiter in DELIMITERS.values()}
    split = {delimiter: [row for row in samples[delimiter] if len(row[1]) > 1] for delimiter in _SEPARATORS}
    lines = ["", *text.split("\n")]

    def labels_set_apart(delimiter: str) -> int:
        return sum(_is_labelled(cells, layout) for _, cells in split[delimiter])

    def headings_set_apart(delimiter: str) -> int:
        rows = samples[delimiter][:1] if delimiter == ONE_COLUMN else split[delimiter][:_TOP_ROWS]
        return max((sum(map(layout.is_heading, cells)) for _, cells in rows), default=0)

    def separates(delimiter: str) -> bool:
        return _mostly(len(cells) > 1 and _separates(delimiter, lines[line]) for line, cells in samples[delimiter])

    def rows_of_one_width(delimiter: str) -> int:
        return max(Counter(len(cells) for _, cells in split[delimiter]).values())

    found = _best(_SEPARATORS, labels_set_apart) or _best(samples, headings_set_apart)
    if found in ([], [ONE_COLUMN]):  # a lone heading may be the title of a table
        found += filter(separates, _SEPARATORS)
    if ONE_COLUMN not in found:
        found = _best(found, rows_of_one_width)
    if not found:  # what is left is punctuation, unless the first row and most of the others have it
        found = [d for d in _SEPARATORS if 2 * len(split[d]) > len(samples[d]) and split[d][0] == samples[d][0]]
        found.append(ONE_COLUMN)
    if len(found) > 1:
        names = [name for name, delimiter in DELIMITERS.items() if delimiter in found]
        raise TableError(f"cannot tell whether the delimiter is {' or '.join(names)}", option="delimiter")
    return found[0]


def _sample(text: str, delimiter: str, layout: Layout) -> list[Cells]:
    rows = split_rows(text, delimiter, check_quotes=False)
    rows = ((line, cells) for line, cells in rows if line >= (layout.header or 0) and not _is_comment(cells))
    return list(islice(rows, None if layout.is_label else _SAMPLE_ROWS))  # labels may begin anywhere


def find_header(rows: list[Cells], layout: Layout) -> int:
    """The line of the header, or NO_HEADER."""
    first_labelled = next((at for at, (_, cells) in enumerate(rows) if _is_labelled(cells, layout)), None)
    if first_labelled is not None:
        return _header_above_labels(rows[:first_labelled], layout)
    rows = [row for row in rows[:_SAMPLE_ROWS] if not _is_comment(row[1])] or rows
    width = max(len(_filled(cells)) for _, cells in rows)
    # The header is the first row that is not a title, or else the first after a blank line.
    first = next((at for at, (_, cells) in enumerate(rows) if not _is_title(cells, width, layout)), 0)
    after_gaps = [at for at in range(first + 1, min(len(rows), _TOP_ROWS)) if rows[at][0] > _end_of(rows[at - 1]) + 1]
    places = [first, *after_gaps[:1]]
    named = _best(places, lambda at: sum(map(layout.is_heading, rows[at][1])))
    at = named[0] if named else first
    line, cells = rows[at]
    below = [other for _, other in rows[at + 1 :] if other != cells]
    if (named and at == first) or _looks_like_header(cells, below, bool(named)):
        return line
    raise TableError("cannot tell whether this row names the columns", rows[first][0], "header")


def _header_above_labels(above: list[Cells], layout: Layout) -> int:
    candidates = [(line, cells) for line, cells in above if len(_filled(cells)) > 1]
    candidates = candidates or [row for row in above if len(row[1]) > 1 and any(map(layout.is_heading, row[1]))]
    if not candidates:
        return NO_HEADER
    line, cells = max(candidates, key=lambda row: (sum(map(layout.is_heading, row[1])), row[0]))
    if len(candidates) > 1 and not any(map(layout.is_heading, cells)):
        problem = "cannot tell which row is the header, as none down to here holds one of the question's labels"
        raise TableError(problem, line, "header")
    return line


def _looks_like_header(cells: list[str], below: list[list[str]], has_heading: bool) -> bool:
    """No cell is like the data under it, and one at least is a name over numbers, sentences or repeated values."""
    columns = islice(zip_longest(cells, *below, fillvalue=""), _SAMPLE_COLUMNS)
    for number, (cell, *column) in enumerate(columns):
        cell, values = cell.strip(), _filled(column)
        unnamed = not cell and values and number > 0  # pandas leaves the first heading blank
        if unnamed or cell in values or (cell and not _has_letters(cell)):
            return False
        if _is_name(cell) and values:
            has_heading |= not _mostly(map(_is_name, values)) or 2 * len(set(values)) <= len(values)
    return has_heading


def _separates(delimiter: str, line: str) -> bool:
    """In prose a comma or semicolon has a space after it, and in `12,50` digits on both sides."""
    mark = re.escape(delimiter)
    return delimiter in "\t|" or bool(re.search(rf"{mark}[^\s\d]|(?<!\d){mark}\S", line))


def _is_labelled(cells: list[str], layout: Layout) -> bool:
    return layout.is_label is not None and len(_filled(cells)) > 1 and any(map(layout.is_label, cells))


def _is_title(cells: list[str], width: int, layout: Layout) -> bool:
    is_heading = len(cells) > 1 and layout.is_heading(cells[0])
    return width > 1 and not _filled(cells[1:]) and not is_heading


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ")


def _is_name(cell: str) -> bool:
    return bool(_NAME.fullmatch(cell)) and _has_letters(cell) and sum(map(str.isdigit, cell)) < 3


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell[:100]))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _end_of(row: Cells) -> int:
    return row[0] + sum(cell.count("\n") for cell in row[1])


def _mostly(facts: Iterable[bool]) -> bool:
    counts = Counter(facts)
    return counts[True] > counts[False]


def _best(candidates: Iterable[T], score: Callable[[T], int]) -> list[T]:
    """All that share the highest score, unless that is 0."""
    scores = {candidate: score(candidate) for candidate in candidates}
    return [candidate for candidate, value in scores.items() if value and value == max(scores.values())]
