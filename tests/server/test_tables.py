import json

import pytest

from slotwise.server.api.dialects.ui.table import table_json
from slotwise.server.errors import RequestError
from slotwise.server.tables.reading import read_table
from slotwise.server.tables.table import NO_HEADER, ONE_COLUMN, Layout, TableError
from slotwise.server.tables.writing import write_csv, write_json

TABLE = [["id", "text"], ["1", "é, a"], ["2", "b"]]
PRICES = "Hallo, es kostet 12,50\nDanke, es waren 3,20\n"


def cells(content, **layout):
    table = read_table(content if isinstance(content, bytes) else content.encode(), "", Layout(**layout))
    return [list(table.columns), *(list(row.fields.values()) for row in table.rows)]


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffid,text\r\n1,"é, a"\r\n2,b\r\n',
        "id\ttext\r\n1\té, a\r\n2\tb\r\n".encode("utf-16"),
        "id|text\n1|é, a\nid|text\n2|b".encode("cp1252"),
        "sep=;\nid;text\n1;é, a\n\n;\n2;b",
        'Report, 2024\rid;text;;\r1;é, a;;\r2; "b";;\r',
        'Tickets,\nExported,2024-03-05\n\nid,text\n1,"é, a"\n2,b',
        '```csv\nid,text\n1,"é, a"\n2,b\n```\n',
        '{"id": "1", "text": "é, a"}\n{"id": "2", "text": "b"}',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert cells(content) == TABLE


@pytest.mark.parametrize("heading", ["text", "Nachricht"])
@pytest.mark.parametrize("above", ["", "# Exported today\n"])
def test_one_column_is_not_split_at_its_punctuation(above, heading):
    assert cells(f"{above}{heading}\n{PRICES}") == [[heading], *([line] for line in PRICES.splitlines())]


@pytest.mark.parametrize("heading", ["text", "Nachricht"])
def test_a_blank_heading_costs_no_row(heading):
    assert cells(f",{heading}\n0,It is late.\n1,Thanks!\n") == [
        ["column 1", heading],
        ["0", "It is late."],
        ["1", "Thanks!"],
    ]


def test_cells_keep_their_text():
    content = 'id,text,text\n007,"x ""y"""," a\r\nb "\n1e3,"Fast" they said,5" nails'
    assert cells(content) == [
        ["id", "text", "text (3)"],
        ["007", 'x "y"', " a\nb "],
        ["1e3", '"Fast" they said', '5" nails'],
    ]


@pytest.mark.parametrize(
    ("content", "option", "layout", "first_row"),
    [
        (PRICES, "delimiter", {"delimiter": ONE_COLUMN, "header": NO_HEADER}, ["Hallo, es kostet 12,50"]),
        ("My parcel is late.\nThanks a lot!", "header", {"header": NO_HEADER}, ["My parcel is late."]),
        ("1,My parcel is late\n2,Thanks", "header", {"header": NO_HEADER}, ["1", "My parcel is late"]),
        ("ann,late\nbob,broken", "header", {"header": 1}, ["bob", "broken"]),
        ("Von,Ann,\nNr,Tag,Inhalt\n1,2,Zu spät", "header", {"header": 2}, ["1", "2", "Zu spät"]),
        ("a,b;c\nd,e;f", "delimiter", {"delimiter": ";", "header": 1}, ["d,e", "f"]),
        ("Ticket\nNr;Inhalt\n1;Zu spät", "delimiter", {"delimiter": ";"}, ["1", "Zu spät"]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(content, option, layout, first_row):
    with pytest.raises(TableError) as refusal:
        cells(content)
    assert refusal.value.option == option
    assert cells(content, **layout)[1] == first_row


@pytest.mark.parametrize(
    ("content", "line", "problem"),
    [
        ('id,text\n1,"open\n2,b\n', 2, "a quote is never closed"),
        ('id,text\n1,"open\n2,"b"\n3,c', 2, "a quote is never closed"),
        ("id,text\n1,a\n2,b, c", 3, "3 cells for 2 columns"),
        ('{"text": "a"}\n["b"]', 2, "expected an object"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(content, line, problem):
    with pytest.raises(TableError, match=problem) as refusal:
        cells(content)
    assert refusal.value.line == line


def test_a_written_table_keeps_its_form_and_holds_no_formula():
    table = read_table(";text\n007;=1+1\n-2,5;@café".encode("cp1252"))
    assert write_csv(table, ["text", "+p"], [["-a", 0.25], ["b", ""]]).decode().split("\r\n") == [
        '\ufeff"";"text";"text (model)";"\'+p"',
        '"007";"\'=1+1";"\'-a";0,25',
        '"-2,5";"\'@café";"b";""',
        "",
    ]


def test_written_json_keeps_every_digit():
    assert write_json(read_table(b'{"id": 0.10000000000000000001}'), [{"a": 1}]) == (
        b'{"id": 0.10000000000000000001, "a": 1}\n'
    )
    assert json.loads(write_json(read_table(b'[{"id":\n1}, {}]'), [{"a": 1}] * 2)) == [{"id": 1, "a": 1}, {"a": 1}]


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (b"id,text\n", ("", ""), "no rows of data"),
        (b"id,text\n1,a", ("colon", ""), "delimiter: expected one of"),
        (b"id,text\n1,a", ("", "first"), "header: expected the number"),
        (b"".join(b'{"%d": 1}' % key for key in range(1001)), ("", ""), "500,000 cells"),
    ],
    ids=["empty", "delimiter", "header", "sparse"],
)
def test_the_page_is_told_why_its_file_is_refused(data, options, problem):
    with pytest.raises(RequestError, match=problem):
        table_json(data, "", *options)
