import numpy as np
import pytest

from slotwise.server.decisions.questions import Question
from slotwise.server.errors import StartupError
from slotwise.server.modes.calibrate.examples import read_examples, read_question
from slotwise.server.modes.calibrate.report import Results, full_report
from slotwise.server.modes.calibrate.statistics import interval, lowest_threshold, thresholds

TEAM = Question("team", "choice", "Which team?", {"billing": None, "tech_support": None})
ROWS = [("Charged twice, café", "billing"), ('It says "no"; why', "tech_support")]
CSV = 'text,label\n"Charged twice, café",billing\n"It says ""no""; why",tech_support\n'
LINES = [
    '{"text": "Charged twice, café", "label": "billing"}',
    '{"text": "It says \\"no\\"; why", "label": "tech_support"}',
]


@pytest.fixture
def read(tmp_path):
    def read(content, question=TEAM, name="examples.txt", **columns):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_examples(path, question, **columns)

    return read


def pairs(examples):
    return [(example.state, example.label) for example in examples.labelled]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r").encode("cp1252"),
        CSV.encode("utf-16"),
        CSV.partition("\n")[2],
        "Tickets,\nExported,today\n\n" + CSV + ",\n\n",
        'sep=;\n Label ;TEXT;\nBilling;Charged twice, café;\nTech Support;"It says ""no""; why";\n',
        'id\tissue\tteam\n1\tCharged twice, café\tbilling\n2\tIt says "no"; why\ttech_support',
        ',text,label\n0,"Charged twice, café",billing\n1,"It says ""no""; why",tech_support',
        'ticket,opened,issue,team\n7,2024-03-05,"Charged twice, café",billing\n8,,"It says ""no""; why",tech_support',
        CSV.replace("text,label", "What went wrong?,Who took it?"),
        "\n\n".join(LINES),
        "\ufeff[\n" + ",\r\n".join(LINES) + "\n]\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert pairs(read(content)) == ROWS


def test_a_state_may_span_lines_or_be_json(read):
    assert pairs(read('text,label\n"one\r\ntwo",billing')) == [("one\ntwo", "billing")]
    assert pairs(read('{"state": {"a": "x\u2028y"}, "label": "billing"}')) == [({"a": "x\u2028y"}, "billing")]


def test_yes_and_no_have_many_spellings(read):
    examples = read("text,label\na,TRUE\nb,no\nc,1.0\nd,0", Question("q", "noul", "Is it?"))
    assert [label for _, label in pairs(examples)] == ["true", "false", "true", "false"]


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        (["low", "mid", "high"], "0 2"),
        (["low", "mid", "high"], "Low HIGH"),
        (["low", "mid", "high"], "0.0 2E+00"),
        (["1", "2", "3"], "1 3"),
        (["1", "2", "3"], "0 2"),
    ],
)
def test_levels_go_by_their_text_or_their_number(read, levels, labels):
    first, last = labels.split()
    examples = read(f"text,label\na,{first}\nb,{last}", Question("q", "score", None, levels))
    assert pairs(examples) == [("a", "0"), ("b", "2")]


def test_codes_under_a_usual_heading_are_not_the_states(read):
    assert pairs(read("Ticket,Description,Team\nSUP-1000,Charged twice,billing")) == [("Charged twice", "billing")]


def test_half_an_emoji_costs_no_row(read):
    assert pairs(read('{"text": "hi \\ud83d", "label": "billing"}')) == [("hi \ufffd", "billing")]


def test_a_legacy_encoding_is_named(read, capsys):
    read(CSV)
    assert not capsys.readouterr().err
    read(CSV.encode("cp1252"))
    assert "read as Windows-1252" in capsys.readouterr().err


def test_a_bare_question_is_named_after_its_file(tmp_path):
    (tmp_path / "team.json").write_text('{"type": "noul", "instructions": "Ours?"}')
    assert read_question(str(tmp_path / "team.json")).id == "team"


def test_rows_without_a_label_are_reported(read):
    examples = read(CSV + "not labelled yet,\n,billing\n")
    assert (pairs(examples), examples.skipped) == (ROWS, [4, 5])


def test_columns_can_be_named(read):
    content = "subject,details,first,second\nHi,Refund me,billing,tech_support"
    assert pairs(read(content, state_column="Details", label_column="second")) == [("Refund me", "tech_support")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "Where is it,shipping\n", "line 4: the label 'shipping' is not one of billing, tech_support"),
        ("text,label\nHello,shipping\n" + CSV.partition("\n")[2], "line 2: the label 'shipping'"),
        ("Hello,shipping\nBye,sales\n" + CSV.partition("\n")[2], "cannot tell which row is the header"),
        (CSV + "Hello, there,billing\n", "line 4: 3 cells for 2 columns"),
        (CSV + '"Open quote,billing\nmore,billing\n', "line 4: a quote is never closed"),
        ("subject,details,label\na,b,billing", "name it with --state-column"),
        ("id,text,label\n1,,billing", "name it with --state-column"),
        ("date,text,label\n2024-03-05,,billing", "the column 'text' is empty"),
        ("Datum,Inhalt,Team\n5.3.2024 10:30,,billing", "name it with --state-column"),
        ("agent,issue,team\nann,,billing", "name it with --state-column"),
        ("created,label\n5 March 2024,billing", "name it with --state-column"),
        (LINES[0] + '\n{"text": "cut', "line 2: not valid JSON"),
        ("Created,Description,label\nMonday the first in the morning,,billing", "the column 'description' is empty"),
        (b"PK\x03\x04....", "save it as CSV"),
        ("", "expected a column of states"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(StartupError, match=message):
        read(content)


@pytest.mark.parametrize("wrapper", ["%s", '{"team": %s}', '{"state": "Hi", "questions": {"team": %s}}'])
def test_a_question_may_be_copied_from_a_request(wrapper):
    question = read_question(wrapper % '{"type": "choice", "criteria": {"a": null, "b": "Bee"}}')
    assert (question.kind, question.criteria) == ("choice", {"a": None, "b": "Bee"})


@pytest.mark.parametrize(
    "text",
    ["{", "{}", '{"type": "box"}', '{"type": "choice"}', '{"type": "score", "criteria": ["one"]}', "absent.json"],
)
def test_a_bad_question_is_refused(text):
    with pytest.raises(StartupError):
        read_question(text)


@pytest.mark.parametrize(
    ("right", "rows", "bounds"),
    [(81, 263, (0.2535, 0.3682)), (15, 148, (0.0598, 0.1644)), (0, 20, (0, 0.2005)), (20, 20, (0.7995, 1))],
)
def test_the_interval_is_wilsons_with_a_continuity_correction(right, rows, bounds):
    assert interval(right, rows) == pytest.approx(bounds, abs=1e-4)


def test_the_threshold_is_the_lowest_that_gives_the_precision():
    confidence = np.repeat([0.555, 0.755, 0.955], [20, 20, 100])
    right = np.array([False, True] * 10 + [False] * 2 + [True] * 118)
    candidates = thresholds(confidence, right)
    proposed, assured = lowest_threshold(candidates, 0.95), lowest_threshold(candidates, 0.95, assured=True)
    assert (proposed.probability, proposed.answered, proposed.right) == (0.75, 120, 118)
    assert (assured.probability, assured.answered) == (0.95, 100)
    assert lowest_threshold(candidates, 0.99, assured=True) is None


def test_a_report_says_when_one_answer_for_all_would_do_as_well():
    labels, after = np.array([0] * 9 + [1]), np.array([[0.9, 0.1]] * 10)
    text = full_report(Results(["billing", "other"], ["line"] * 10, ["a"] * 10, labels, None, after, np.zeros(10)), 0.9)
    assert "always answering billing would do as well, with 0.90" in text


def test_a_report_on_many_options_lists_its_mistakes_and_cannot_steer_the_terminal():
    labels = np.arange(40) % 20
    after = 0.01 + 0.8 * np.eye(20)[np.where(labels == 3, 4, labels)]
    names, places = [f"o{number}" for number in range(20)], [f"line {number}" for number in range(40)]
    text = full_report(Results(names, places, ["a\x1b[2J\nb"] * 40, labels, None, after, np.zeros(40)), 0.99)
    assert "0.82 to 0.99" in text and "No threshold gives a precision of 0.99" in text
    assert "2  o3 was answered o4" in text and "line 23: labelled o3, answered o4 (0.81)\n    a?[2J b" in text
