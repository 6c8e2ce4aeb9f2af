import csv
import io
import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect


def one_question(user):
    for _ in range(2):
        user.button("Remove question").last.click()


def test_the_example_is_answered_as_the_api_answers_it(visit, smol):
    user = visit(f"{smol.url}/#/decide")
    with user.page.expect_response("**/systemone") as response:
        user.button("Decide").click()
    answers = response.value.json()["answers"]
    assert [answer["type"] for answer in answers.values()] == ["choice", "score", "noul"]
    topic = user.page.get_by_role("article", name="topic")
    expect(topic.locator(".verdict")).to_have_text("delivery")
    shown = float(topic.locator(".best > :last-child").inner_text().rstrip("%"))
    assert shown == pytest.approx(100 * answers["topic"]["probabilities"]["delivery"], abs=0.06)
    expect(topic).to_contain_text("confidence")
    expect(user.page.locator(".meter")).to_have_count(8)


def test_a_built_question_is_kept_and_its_snippets_run(visit, smol):
    user = visit(f"{smol.url}/#/decide")
    one_question(user)
    user.box("State").fill('It\'s $HOME, "null" and `true` \\ é')
    user.button("Add question").click()
    user.button("Decide").click()
    expect(user.page.get_by_role("alert")).to_contain_text("“question_2” needs an option")
    user.box("Type").last.select_option("noul")
    user.box("Question").last.fill("Is this code?")
    user.page.reload()
    with user.page.expect_request("**/systemone") as sent:
        user.button("Decide").click()
    body = sent.value.post_data_json
    assert body["questions"]["question_2"] == {"type": "noul", "instructions": "Is this code?"}

    user.button("Code").click()
    user.button("Copy code").click()
    # The shell reads the command; a function stands in for curl, which not every system has.
    echo = 'curl() { printf %s "$5"; }\n' + user.clipboard
    assert json.loads(subprocess.check_output(["sh", "-c", echo])) == body
    user.button("Python").click()
    expect(user.page.locator("dialog .keyword").first).to_have_text("import")
    user.button("Copy code").click()
    program = f"{user.clipboard}\nassert body == {body!r}"
    assert list(json.loads(subprocess.check_output([sys.executable, "-c", program]))["answers"]) == [
        "topic",
        "question_2",
    ]


def test_a_spreadsheet_is_decided_and_comes_back_without_formulas(visit, smol):
    user = visit(f"{smol.url}/#/decide")
    one_question(user)
    user.choose_file("Choose a CSV file", "book.xlsx", b"PK\3\4\0")
    expect(user.page.get_by_role("alert")).to_contain_text("save the sheet as CSV")
    sheet = 'Tickets;\r\n\r\nid;text\r\n=1+1;"Café; my invoice\r\nis wrong"\r\n-2;\r\n@x;Where is my parcel?\r\n'
    user.choose_file("Choose a CSV file", "tickets.csv", sheet.encode("cp1252"))
    user.button("Run on 3 rows").click()
    expect(user.page.get_by_text("3 of 3 done, 1 failed")).to_be_visible()
    rows = list(csv.DictReader(io.StringIO(user.download("Download results").decode("utf-8-sig")), delimiter=";"))
    assert [row["id"] for row in rows] == ["'=1+1", "-2", "'@x"]
    assert rows[0]["text"] == "Café; my invoice\nis wrong"
    likeliest = max(("billing", "delivery", "a software bug"), key=lambda name: rows[0][f"topic: p({name})"])
    assert [row["topic"] for row in rows] == [likeliest, "", "delivery"]
    assert rows[0]["topic: p(billing)"].startswith("0,") and rows[1]["error"] == "the cell is empty"


TABLE = [["id", "text"], ["1", "é, a"], ["2", "b"]]
COLUMN = [["text"], ["a, b"], ["c"]]
SAVED = [
    ('\ufeffid,text\r\n1,"é, a"\r\n2,b\r\n'.encode(), TABLE),
    ("id\ttext\r\n1\té, a\r\n2\tb\r\n".encode("utf-16"), TABLE),
    ("sep=;\nid;text\n1;é, a\n\n;\n2;b".encode(), TABLE),
    ('Report, 2024\rid;text;;\r1;é, a;;\r2; "b" ;;\r'.encode(), TABLE),
    ('```csv\nid,text\n1,"é, a"\n2,b\n```\n'.encode(), TABLE),
    (b'# Exported today\ntext\n"a, b"\nc\n', COLUMN),
    (b"text\na, b\nc\n", COLUMN),
    (b"text\na, b\nc, d\n", [["text"], ["a, b"], ["c, d"]]),
    (b'a,a,\n"x ""y""",5" nail,z', [["a", "a (2)", "column 3"], ['x "y"', '5" nail', "z"]]),
    (b'id,text\n1,"open\n2,b\n', "a quote in row 2 is never closed"),
    (b"id,text\n", "it has no rows of data"),
    (b"", "it has no rows of data"),
]
READ = """async (bytes) => {
  const { readCsv } = await import("/ui/js/decide/csv.js");
  try {
    const { columns, rows } = readCsv(Uint8Array.from(bytes));
    return [columns, ...rows];
  } catch (error) {
    return error.message;
  }
}"""


def test_csv_files_as_they_are_saved(visit, smol):
    page = visit(smol.url).page
    assert [page.evaluate(READ, list(content)) for content, _ in SAVED] == [right for _, right in SAVED]
