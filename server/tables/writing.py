"""A table with columns added, as the kind of file that it was read from."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from slotwise.server.tables.table import ONE_COLUMN, Row, Table

_FORMULA = re.compile("\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?", re.IGNORECASE)


def unused_name(name: str, table: Table) -> str:
    """For an added column, which must not hide one of the user's."""
    while name in table.columns:
        name += " (model)"
    return name


def write_csv(table: Table, names: Sequence[str], added: Sequence[Sequence[str | float]]) -> bytes:
    """`added` has the cells of the columns `names` for each row."""
    delimiter = "," if table.delimiter == ONE_COLUMN else table.delimiter
    headings = table.columns.values() if table.header else table.columns
    rows: list[list[str | float]] = [[*headings, *(unused_name(name, table) for name in names)]]
    for row, cells in zip(table.rows, added, strict=True):
        rows.append([*(row.fields.get(column, "") for column in table.columns), *cells])
    text = io.StringIO()
    # Quotes tell a spreadsheet that 007 is text.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(value, delimiter) for value in row] for row in rows)
    return text.getvalue().encode("utf-8" if table.plain_utf8 else "utf-8-sig")  # Excel needs the mark


def write_json(table: Table, added: Sequence[dict[str, Any]]) -> bytes:
    lines = [_extended(row, fields) for row, fields in zip(table.rows, added, strict=True)]
    return ("[\n" + ",\n".join(lines) + "\n]\n" if table.kind == "json" else "\n".join(lines) + "\n").encode()


class _DecimalComma(float):
    """Still a number to the writer, which leaves it unquoted."""

    def __str__(self) -> str:
        return repr(self).replace(".", ",")


def _cell(value: str | float, delimiter: str) -> str | float:
    if not isinstance(value, str):
        return _DecimalComma(value) if delimiter == ";" else value  # the two go together
    runs_as_formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if runs_as_formula else value


def _extended(row: Row, fields: dict[str, Any]) -> str:
    """The user's part stays as it was written, if that was on one line, so that no number is rounded."""
    own = json.dumps(row.fields, ensure_ascii=False) if re.search(r"[\0-\x1f]", row.source) else row.source
    return own[:-1] + (", " if row.fields else "") + json.dumps(fields, ensure_ascii=False)[1:]
