"""Text to rows of cells, by the standard library's parser."""

import csv
import io
from collections.abc import Iterator

from slotwise.server.tables.table import Cells, TableError
from slotwise.slots.abandonment import stop_if_abandoned

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document


def split_rows(text: str, delimiter: str, check_quotes: bool = True) -> Iterator[Cells]:
    """The rows that are not blank."""
    lines = io.StringIO(text.replace("\n\ufeff", "\n")).readlines()  # joined files repeat their byte order mark
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 0
    for cells in reader:
        stop_if_abandoned()
        source = lines[start : reader.line_num]
        if check_quotes and '"' in source[0] and (fault := _quoting_fault(source, delimiter)):
            if len(source) > 1 or "end of data" in fault:  # it has swallowed the rows after it
                raise TableError("a quote is never closed", start + 1)
            # As in `"Fast" delivery, they said`, where the quotes are part of the text.
            cells = next(csv.reader(source, delimiter=delimiter, skipinitialspace=True, quoting=csv.QUOTE_NONE))
        if any(cell.strip() for cell in cells):
            yield start + 1, cells
        start = reader.line_num


def _quoting_fault(lines: list[str], delimiter: str) -> str:
    """What the parser's strict mode objects to, except that spaces may stand around a quoted cell."""
    try:
        list(csv.reader((line.replace(" ", "") for line in lines), delimiter=delimiter, strict=True))
    except csv.Error as error:
        return str(error)
    return ""
