"""LibreOffice writes a CSV file, the page and `slotwise decide` answer it, and LibreOffice reads both results."""

import json
import subprocess
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from playwright.sync_api import expect

from tests.e2e.process import COMMAND, Server
from tests.tiny_models import write_llama

SPACES = {name: f"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0" for name in ("office", "table", "text")}
TEXTS = ['Café, "late"; again', "Two\nlines, 12,50 €", "=1+1", "@SUM(1)", "-2 days"]
LEVELS = ["angry", "neutral", "happy"]

# LibreOffice's filter options: the delimiter, the quote, the character set, the first line, the columns, the language.
FORMATS = {
    "comma, UTF-8": "44,34,76,1,,1033",
    "semicolon, 1252": "59,34,1,1,,1031",
    "tab, UTF-16": "9,34,65535,1,,1033",
}


def workbook(rows):
    def cell(text):
        lines = "".join(f"<text:p>{escape(line)}</text:p>" for line in text.split("\n"))
        return f'<table:table-cell office:value-type="string">{lines}</table:table-cell>'

    spaces = " ".join(f'xmlns:{name}="{space}"' for name, space in SPACES.items())
    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return (
        f'<?xml version="1.0"?><office:document {spaces} office:version="1.2" '
        'office:mimetype="application/vnd.oasis.opendocument.spreadsheet"><office:body><office:spreadsheet>'
        f"<table:table>{table}</table:table></office:spreadsheet></office:body></office:document>"
    )


def records(path):
    """A cell is a float if LibreOffice took it for a number. None may be a formula."""

    def values(cell):
        attributes = {name.partition("}")[2]: value for name, value in cell.items()}
        assert "formula" not in attributes
        text = "\n".join("".join(line.itertext()) for line in cell.findall("text:p", SPACES))
        value = float(attributes["value"]) if "value" in attributes else text
        return [value] * int(attributes.get("number-columns-repeated", 1))

    rows = ElementTree.parse(path).iterfind(".//table:table-row", SPACES)
    header, *rows = ([value for cell in row for value in values(cell)] for row in rows)
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    profile = f"-env:UserInstallation={tmp_path_factory.mktemp('office').as_uri()}"
    return lambda folder, *arguments: subprocess.run(
        ["soffice", profile, "--headless", *arguments], cwd=folder, capture_output=True, check=True
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    write_llama(path)
    with Server("-m", path, "-t", 1) as running:
        yield running


@pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)
def test_a_sheet_comes_back_with_its_text_as_text_and_figures_as_numbers(visit, server, office, tmp_path, options):
    rows = [["id", "text"], *([f"t{number}", text] for number, text in enumerate(TEXTS))]
    (tmp_path / "sheet.fods").write_text(workbook(rows), encoding="utf-8")
    office(tmp_path, "--convert-to", f"csv:Text - txt - csv (StarCalc):{options}", "sheet.fods")

    user = visit(f"{server.url}/#/decide")
    user.choose_file("Choose a CSV file", "sheet.csv", (tmp_path / "sheet.csv").read_bytes())
    with user.page.expect_request("**/systemone") as sent:
        user.button("Run on 5 rows").click()
    expect(user.page.get_by_text("5 of 5 done", exact=True)).to_be_visible()
    (tmp_path / "page.csv").write_bytes(user.download("Download results"))
    questions = json.dumps(sent.value.post_data_json["questions"])
    command = ["decide", "--server", server.url, "--questions", questions, "-i", "sheet.csv", "-o", "command.csv"]
    subprocess.run([COMMAND, *command], cwd=tmp_path, check=True)

    delimiter, quote, _, *rest = options.split(",")
    reading = ",".join([delimiter, quote, "76", *rest])  # both write UTF-8
    office(
        tmp_path, f"--infilter=Text - txt - csv (StarCalc):{reading}", "--convert-to", "fods", "page.csv", "command.csv"
    )
    page, command = records(tmp_path / "page.fods"), records(tmp_path / "command.fods")
    assert list(page[0]) == list(command[0])
    for read in (page, command):
        assert [row["text"] for row in read] == [*TEXTS[:2], *(f"'{text}" for text in TEXTS[2:])]
        for row in read:
            shares = {level: row[f"mood: p({level})"] for level in LEVELS}
            assert sum(shares.values()) == pytest.approx(1, abs=0.001)
            assert shares[row["mood"]] == max(shares.values())
