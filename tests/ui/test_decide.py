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
        user.button("Dismiss").click()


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


def test_the_delimiter_and_the_header_are_asked_for_when_the_file_leaves_them_open(visit, smol):
    user = visit(f"{smol.url}/#/decide", tolerating=["400"])
    alert, cells = user.page.get_by_role("alert"), user.page.locator(".batch td")
    user.choose_file("Choose a CSV file", "prices.csv", b"Hallo, es kostet 12,50\nDanke, es waren 3,20\n")
    expect(alert).to_contain_text("comma or none. Choose the delimiter")
    user.page.get_by_label("Delimiter").select_option("none")
    expect(alert).to_contain_text("Choose the header row")
    user.page.get_by_label("Header row").select_option(label="None")
    expect(cells).to_have_text(["Hallo, es kostet 12,50", "Danke, es waren 3,20"])
    expect(alert).to_have_count(0)
    user.page.get_by_label("Header row").select_option("1")
    expect(cells).to_have_text(["Danke, es waren 3,20"])

    user.choose_file("Choose a CSV file", "frame.csv", b",text\n0,Late again\n1,Thanks\n")
    expect(cells).to_have_text(["0", "Late again", "1", "Thanks"])
    expect(user.page.get_by_label("Delimiter")).to_have_value("comma")
    user.button("Run on 2 rows").click()
    expect(user.page.get_by_text("2 of 2 done")).to_be_visible()
    user.choose_file("Choose a CSV file", "book.xlsx", b"PK\3\4\0")
    expect(alert).to_contain_text("save it as CSV")
    [first, _] = csv.DictReader(io.StringIO(user.download("Download results").decode("utf-8-sig")))
    assert first["mood"] == max(("angry", "neutral", "happy"), key=lambda level: float(first[f"mood: p({level})"]))
