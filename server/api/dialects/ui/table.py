"""/ui/table: the page reads a file with the same reader as `slotwise decide`."""

import orjson

from slotwise.server.errors import RequestError
from slotwise.server.tables.reading import read_table
from slotwise.server.tables.table import DELIMITERS, Layout, TableError, parse_header, written

MAX_BYTES = 16 << 20
MAX_CELLS = 500_000
_BOUNDARIES = b",;\t|\n\r{["


def table_json(data: bytes, name: str, delimiter: str, header: str) -> bytes:
    """An empty `delimiter` or `header` is left to the reader. A refusal's `param` names the one that would help."""
    if len(data) > MAX_BYTES:
        raise RequestError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB", 413)
    if delimiter and delimiter not in DELIMITERS:
        raise RequestError(f"delimiter: expected one of {', '.join(DELIMITERS)}", param="delimiter")
    try:
        layout = Layout(DELIMITERS.get(delimiter), parse_header(header) if header else None)
    except ValueError as error:
        raise RequestError(f"header: {error}", param="header") from None
    _check_cells(len(data) - len(data.translate(None, _BOUNDARIES)))  # before each of them costs an object
    try:
        table = read_table(data, name, layout)
    except TableError as error:
        raise RequestError(f"line {error.line}: {error}" if error.line else str(error), param=error.option) from None
    if not table.rows or not table.columns:
        raise RequestError("it has no rows of data")
    _check_cells(len(table.rows) * len(table.columns))
    rows = [[written(row.fields.get(column)) for column in table.columns] for row in table.rows]
    found = next(word for word, mark in DELIMITERS.items() if mark == table.delimiter)
    reply = {"kind": table.kind, "columns": list(table.columns), "delimiter": found, "header": table.header}
    return orjson.dumps(reply | {"rows": rows})


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise RequestError(f"it has more than the limit of {MAX_CELLS:,} cells or separators", 413)
