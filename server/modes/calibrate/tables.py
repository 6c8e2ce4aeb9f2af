"""A file of examples as plain records, for programs that read one without a question."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.server.modes.decide.inputs import Columns, open_table, read_text
from slotwise.server.tables.table import Layout, column_name

__all__ = ["Record", "column_name", "read_records", "read_text"]


@dataclass(frozen=True, slots=True)
class Record:
    line: int
    fields: dict[str, Any]  # by column_name()


def read_records(path: Path, is_label: Callable[[str], bool], is_heading: Callable[[str], bool]) -> list[Record]:
    """`is_label` and `is_heading` recognise cells, which tells a CSV file's header from titles and examples."""
    table = open_table(path, Layout(is_heading=is_heading, is_label=is_label))
    return [Record(row.line, fields) for row, fields in zip(table.rows, Columns(path, table).rows, strict=True)]
