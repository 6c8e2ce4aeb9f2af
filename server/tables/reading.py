"""The bytes of a file, as people and spreadsheets save it, to a table."""

import codecs
import re
import statistics
from dataclasses import replace
from pathlib import PurePath

from slotwise.server.flags.text_files import UNICODE, decode_text
from slotwise.server.tables.csv_rows import split_rows
from slotwise.server.tables.json_rows import holds_objects, json_table
from slotwise.server.tables.layout import find_delimiter, find_header
from slotwise.server.tables.table import NO_HEADER, ONE_COLUMN, Cells, Layout, Row, Table, TableError, column_name

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FENCED = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)  # as copied from a chat
_DECLARED_DELIMITER = re.compile(r'"?sep=([,;\t|])"?[,;\t|]*(?=\n)', re.IGNORECASE)  # Excel's convention


def read_table(data: bytes, name: str = "", layout: Layout = Layout()) -> Table:
    """`name` is the file's, for its suffix. Raises TableError for a file that is damaged or ambiguous."""
    text = text_of(data)
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1]
    named_json = PurePath(name).suffix.lower() in (".json", ".jsonl", ".ndjson")
    if (layout.delimiter, layout.header) == (None, None) and (named_json or holds_objects(text)):
        return json_table(text)
    if named_json:
        raise TableError("it is JSON, which has no delimiter or header to choose")
    plain_utf8 = not data.startswith(codecs.BOM_UTF8) and data == data.decode(errors="replace").encode()
    return replace(_csv_table(text, layout), plain_utf8=plain_utf8)


def text_of(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise TableError("it is a workbook or an archive; save it as CSV")
    text = decode_text(data, (*UNICODE, "windows-1252"))  # the last is Excel's default for CSV
    if text is None or "\0" in text or text.startswith("%PDF-"):
        raise TableError("it is not text in a known encoding; save it as UTF-8")
    return text.rstrip("\x1a")


def _csv_table(text: str, layout: Layout) -> Table:
    delimiter = layout.delimiter
    if declared := _DECLARED_DELIMITER.match(text):
        text, delimiter = text[declared.end() :], delimiter or declared[1]
    delimiter = delimiter or find_delimiter(text, layout)
    rows = list(split_rows(text, delimiter))
    if not rows:
        return Table("csv", {}, [], delimiter)
    header = find_header(rows, layout) if layout.header is None else layout.header
    if header == NO_HEADER:
        headings = [""] * _usual_width(rows)
    elif (headings := dict(rows).get(header, [])) == []:
        raise TableError("no row starts on this line, so it cannot be the header", header, "header")
    # Files that were joined repeat their header.
    rows = [(line, cells) for line, cells in rows if line > header and (cells != headings or delimiter == ONE_COLUMN)]
    for line, cells in rows:
        if _width(cells) > len(headings):
            problem = f"{len(cells)} cells for {len(headings)} columns; quote text with a separator in it"
            raise TableError(problem, line, "delimiter")
    used = max([_width(headings), *(_width(cells) for _, cells in rows)])
    columns = _unique_names(headings[:used])
    fields = [Row(line, dict(zip(columns, cells, strict=False))) for line, cells in rows]
    return Table("csv", columns, fields, delimiter, header)


def _width(cells: list[str]) -> int:
    """Without the empty cells that spreadsheets pad rows with."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def _usual_width(rows: list[Cells]) -> int:
    return max(statistics.multimode(len(cells) for _, cells in rows))


def _unique_names(headings: list[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    taken: set[str] = set()
    for number, heading in enumerate(headings, 1):
        name = heading.strip() or f"column {number}"
        while column_name(name) in taken:
            name += f" ({number})"
        taken.add(column_name(name))
        columns[name] = heading
    return columns
