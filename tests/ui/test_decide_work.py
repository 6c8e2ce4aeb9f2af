"""Decide loses no work, misstates none, and teaches. A router serves a tiny chat model and a tiny embedding model."""

import csv
import io
import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.e2e.process import Server, no_downloads
from tests.tiny_models import write_llama
from tests.ui.test_looks import FAINT, OVERFLOWING, UNLABELLED

PHONE = {"viewport": {"width": 390, "height": 740}}
WORDS = ["aaa aa", "zzz zz", "aa aaaa", "zz zzzz", "aaaa a", "zzzz z", "a aaa aa", "z zzz zz"]
SHEET = ("id,text,note\n" + "".join(f"{n},{text},n{n}\n" for n, text in enumerate(WORDS))).encode()


def question(name, *options, **fields):
    """As version 1 of the page stored it: with no id."""
    blank = {"type": "choice", "instructions": "Which?", "levels": ["", ""], "yes": "", "no": ""}
    return blank | {"name": name, "options": [{"name": option, "description": ""} for option in options]} | fields


LETTER = question("letter", "first", "last")


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_llama(folder / "talker.gguf")
    write_llama(folder / "vectors.gguf", {".pooling_type": 1})
    with Server("--models-dir", folder, "-t", 1, environment=no_downloads(folder)) as running:
        yield running


@pytest.fixture
def decide(visit, router):
    """Opens Decide in a browser that has stored these questions."""

    def decide(*questions, state="aaa", model="talker", **options):
        stored = [{"name": "slotwise.v1.decide", "value": json.dumps({"state": state, "questions": questions})}]
        profile = {"cookies": [], "origins": [{"origin": router.url, "localStorage": stored}]}
        return visit(f"{router.url}/?model={model}#/decide", storage_state=profile, **options)

    yield decide
    with httpx.Client(base_url=router.url, params={"model": "talker"}, timeout=60) as client:
        for lesson in client.get("/v1/lessons").json()["data"]:
            client.delete(f"/v1/lessons/{lesson['id']}")


def hold_decisions(user, after=0):
    """Lets so many requests through. The list gets the rest."""
    passed, held = [], []

    def hold(route):
        if len(passed) < after:
            passed.append(route)
            route.continue_()
        else:
            held.append(route)

    user.page.route(re.compile("systemone"), hold)
    return held


def run_sheet(user, name="words.csv"):
    user.choose_file("Choose a CSV file", name, SHEET)
    user.button("Run on 8 rows").click()


def downloaded(user):
    return list(csv.DictReader(io.StringIO(user.download("Download results").decode("utf-8-sig"))))


def shows(user, text):
    expect(user.page.locator(".decide")).to_contain_text(text)


def names(page):
    return page.get_by_label("Name", exact=True).evaluate_all("(all) => all.map((each) => each.value)")


def test_an_old_form_opens_whole_and_two_tabs_keep_each_others_work(decide):
    mood = question("mood", "kept", type="score", levels=["low", "high"], yes="so")
    user = decide(LETTER, mood, state="From before")
    first, second = user.page, user.new_tab()
    expect(user.box("State")).to_have_value("From before")
    expect(user.box("Level 1")).to_have_value("high")
    user.button("Add question").click()
    expect(first.get_by_label("Name", exact=True)).to_have_count(3)
    # A tab that the browser has put to sleep hears nothing.
    first.add_init_script("addEventListener('storage', (event) => event.stopImmediatePropagation())")
    first.reload()
    expect(first.get_by_label("Name", exact=True)).to_have_count(3)
    user.button("Add question").click()
    user.box("Option 1").first.fill("early")
    first.get_by_label("Question", exact=True).first.press_sequentially("So: ")
    first.get_by_label("State").fill("Typed in the first")
    expect(user.box("State")).to_have_value("Typed in the first")
    second.reload()
    expect(user.box("Option 1").first).to_have_value("early")
    expect(user.box("Question").first).to_have_value("So: Which?")
    assert names(second) == ["letter", "mood", "question_3", "question_4"]
    user.box("Type").nth(1).select_option("choice")
    expect(user.box("Option 1").nth(1)).to_have_value("kept")


def test_a_removed_question_or_option_can_be_brought_back(decide):
    user = decide(LETTER, question("b", "x", "y"), question("c", "x", "y"))
    user.button("Remove question").first.dblclick()
    assert names(user.page) == ["b", "c"]
    user.box("Name").last.fill("d")
    user.button("Undo").click()
    assert names(user.page) == ["letter", "b", "d"]
    user.button("Remove option").first.click()
    expect(user.box("Option 1").first).to_have_value("last")
    user.button("Undo").click()
    expect(user.box("Option 1").first).to_have_value("first")


def test_a_bad_question_is_marked_and_in_view_until_it_is_corrected(decide):
    user = decide(question("a", "x", "x"), *(question(name, "x", "y") for name in "bcde"), tolerating=["400"], **PHONE)
    alert, field = user.page.get_by_role("alert"), user.box("Option 2").first
    user.button("Decide").click()
    expect(user.page.get_by_role("group", name="Question 1").get_by_role("alert")).to_have_text(
        "Another option is named “x”."
    )
    expect(alert).to_be_in_viewport()
    expect(field).to_be_focused()
    user.box("State").fill("word " * 5000)
    user.button("Add question").click()
    user.button("Remove question").last.click()
    expect(field).to_have_attribute("aria-invalid", "true")
    field.fill("y")
    expect(user.page.locator(".decide :is([role=alert], [aria-invalid])")).to_have_count(0)

    user.page.keyboard.press("Control+Enter")
    expect(alert).to_have_text("This text is too long for the model to read with its questions.")
    expect(alert).to_be_in_viewport()
    expect(user.box("State")).to_have_attribute("aria-invalid", "true")
    user.box("State").fill("word")
    expect(alert).to_have_count(0)


def test_a_question_that_the_server_refuses_stops_a_run_and_is_marked(decide):
    user = decide(LETTER, question("a.b", *(f"o{n}" for n in range(256))), tolerating=["400"])
    run_sheet(user)
    alert = user.page.get_by_role("group", name="Question 2").get_by_role("alert")
    expect(alert).to_have_text("This question has 256 options, and the limit is 255.")
    expect(alert).to_be_in_viewport()
    shows(user, "0 of 8 done")


def test_keys_work_anywhere_and_answers_to_an_edited_state_are_out_of_date(decide):
    user = decide(LETTER)
    status, held = user.page.locator(".section-head .hint"), hold_decisions(user)
    user.page.keyboard.press("Control+Enter")
    expect(status).to_have_text("Deciding")
    user.page.get_by_role("link", name="Slots").focus()
    user.page.keyboard.press("Escape")
    expect(status).to_be_empty()
    with user.page.expect_request(re.compile("systemone")):
        user.page.keyboard.press("Control+Enter")
    user.box("State").fill("zzz")
    held[-1].continue_()
    expect(status).to_have_text("Out of date")
    expect(user.page.locator(".odds").first).to_be_disabled()
    user.box("State").fill("aaa")
    expect(status).to_contain_text("tokens")


def test_finished_rows_are_kept_until_the_user_discards_them(decide):
    user = decide(LETTER)
    hold_decisions(user, after=6)
    run_sheet(user)
    shows(user, "6 of 8 done")
    user.page.keyboard.press("Escape")
    expect(user.button("Resume")).to_be_visible()
    user.page.unroute_all(behavior="ignoreErrors")
    before = downloaded(user)
    assert [row["error"] for row in before].count("not run") == 2

    user.box("Question").fill("Which one?")
    user.button("Resume").click()
    expect(user.page.get_by_role("dialog")).to_contain_text("Discard 6 finished rows?")
    user.button("Keep them").click()
    user.page.reload()
    shows(user, "out of date: the questions have changed")
    assert downloaded(user) == before
    user.button("Resume").click()
    with user.page.expect_request(re.compile("systemone")) as sent:
        user.button("Finish as it began").click()
    assert sent.value.post_data_json["questions"]["letter"]["instructions"] == "Which?"
    shows(user, "8 of 8 done")
    finished = downloaded(user)
    assert all(row in finished for row in before if not row["error"])

    user.box("Question").fill("Which?")
    expect(user.page.locator(".caution")).to_have_count(0)
    user.button("Run on 8 rows").click()
    expect(user.page.get_by_role("dialog")).to_contain_text("up to date")
    user.page.keyboard.press("Escape")
    for control, value, reason in [("Column to decide about", "2", "column has"), ("Header row", "0", "rows have")]:
        user.page.get_by_label(control).select_option(value)
        shows(user, f"{reason} changed")
    user.choose_file("Choose a CSV file", "other.csv", b"text\nOne more\n")
    shows(user, "they are those of words.csv")
    assert downloaded(user) == finished
    user.button("Run on 1 row").click()
    user.button("Discard and run again").click()
    shows(user, "1 of 1 done")
    user.button("Discard").click()
    user.button("Discard them").click()
    expect(user.page.locator(".review-row")).to_have_count(0)


def test_each_tab_keeps_its_own_run(decide):
    user = decide(LETTER)
    tabs = {"one.csv": user.page, "two.csv": user.new_tab()}
    for name, user.page in tabs.items():
        run_sheet(user, name)
        shows(user, "8 of 8 done")
    for name, user.page in tabs.items():
        user.page.reload()
        shows(user, f"{name}: 8 rows")
        expect(user.page.locator(".review-row")).to_have_count(8)


def test_one_click_teaches_an_answer_and_a_rewording_loses_no_example(decide):
    user = decide(LETTER)
    user.button("Decide").click()
    verdict, wrong = user.page.locator(".verdict"), user.page.locator(".odds:not(.best)")
    label = wrong.locator("span").first.inner_text()
    wrong.click()
    expect(verdict).to_have_text(label)
    shows(user, "has 1 example · teach another")
    user.box("Question").fill("Which letter?")
    user.button("Decide").click()
    shows(user, "taught with another wording")
    user.button("Use them with this wording").click()
    user.button("Forget").click()
    user.button("Undo").click()
    user.page.get_by_role("button", name=label, pressed=True).click()
    shows(user, "taught with another wording")


@pytest.mark.parametrize("model", ["talker", "vectors"])
def test_rows_are_taught_least_sure_first_and_the_accuracy_is_the_servers(decide, router, model):
    user = decide(LETTER, state="#1 %?! 0987 <>", model=model, tolerating=["400"])
    run_sheet(user)
    shows(user, "8 of 8 done")
    texts = user.page.locator(".review-state p")
    if model == "vectors":
        shows(user, "answers only what it has been taught")
        assert downloaded(user)[0]["error"] == "not taught: letter"
    else:
        sure = {row["text"]: float(row["letter: confidence"]) for row in downloaded(user)}
        assert [sure[text] for text in texts.all_inner_texts()] == sorted(sure.values())
    order, accuracies = texts.all_inner_texts(), []
    labels = ["first" if "a" in text else "last" for text in WORDS]
    labels[-1] = "first"  # against the pattern, which must cost accuracy
    for number, label in enumerate(labels, 1):
        row = user.page.get_by_role("group", name=f"Row {number}")
        row.get_by_role("button", name=label).click()
        expect(row.get_by_role("button", pressed=True)).to_have_text(re.compile(f"{label}(99|100)%"))
        [lesson] = httpx.get(f"{router.url}/v1/lessons?model={model}").json()["data"]
        report = httpx.get(f"{router.url}/v1/lessons/{lesson['id']}/report?model={model}").json()
        accuracies.append(f"{int(100 * report['accuracy'] + 0.5)}%")
    shows(user, f"has 8 examples · held-out accuracy {accuracies[-1]}, was {accuracies[-2]}")
    assert len(set(accuracies)) > 1
    expect(texts).to_have_text(order)
    assert [row["letter"] for row in downloaded(user)] == labels
    user.page.reload()
    shows(user, "out of date: the examples have changed")
    expect(user.page.locator(".choice[aria-pressed=true]")).to_have_count(8)
    user.button("Decide").click()
    shows(user, "100% unfamiliar")
    shows(user, "This state is unlike the examples")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_long_labels_wrap_and_everything_fits_a_phone(decide, theme):
    long = question("letter", "a label that goes on and on " * 3, "w" * 70)
    user = decide(long, question("many", *"abcdefgh"), color_scheme=theme, **PHONE)
    run_sheet(user)
    shows(user, "8 of 8 done")
    user.box("Another answer").first.select_option(index=1)
    user.button("Decide").click()
    expect(user.page.locator(".answer .lesson")).to_be_visible()
    cut = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth + 1).length"
    assert user.page.locator(".odds > :first-child, .choice").evaluate_all(cut) == 0
    assert [user.page.evaluate(rule) for rule in (OVERFLOWING, UNLABELLED, FAINT)] == [[], [], []]
