import csv
import json
import shutil
import signal
import subprocess

import pytest

from slotwise.server import cli
from tests.e2e.process import COMMAND, ENVIRONMENT, Server, eventually, run
from tests.e2e.test_calibrate import ROWS, VERSION_1

QUESTIONS = {
    "letter": {"type": "choice", "instructions": "Which letter?", "criteria": {"first": None, "last": None}},
    "size": {"type": "score", "instructions": "How long?", "criteria": ["short", "long"]},
    "loud": {"type": "noul", "instructions": "Is it loud?"},
}
ASKED = ["--questions", json.dumps(QUESTIONS)]


@pytest.fixture(scope="module")
def router(tiny_model_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("one", "two"):
        shutil.copy(tiny_model_path, folder / f"{name}.gguf")
    with Server("--models-dir", folder, "-t", 1, "-c", 512, "--api-key", "secret") as running:
        running.http.headers["x-api-key"] = "secret"
        yield running


@pytest.fixture
def remote(router):
    return [*ASKED, "--server", router.url, "--api-key", "secret", "-m", "one"]


@pytest.fixture
def decide(remote, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, which saves starting Python. Gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "apply_to_process", lambda *_, **__: None)
    return lambda *flags: (cli.main(["decide", *remote, *map(str, flags)]), *capsys.readouterr())


def answers(router, state):
    return router.post("/v1/systemone", model="one", state=state, questions=QUESTIONS)["answers"]


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_loaded_model_answers_a_piped_state_as_a_server_does(tiny_model_path, router):
    result = run("decide", "-m", tiny_model_path, "-t", 1, *ASKED, input="aaa\n")
    assert json.loads(result.stdout)["loud"]["noul"] == pytest.approx(answers(router, "aaa")["loud"]["noul"], abs=0.02)
    assert "POST" not in result.stderr


def test_a_table_comes_back_with_its_answers_and_its_text(decide, router, tmp_path):
    (tmp_path / "in.csv").write_text(f"id,text\n007,=A1\n008,\n009,{'x' * 999}\n010,zzz\n")
    status, _, said = decide("-i", "in.csv", "--threshold", 0)
    assert status == 0 and "2 of 4 rows have no answer. The first is on line 3" in said
    rows, expected = rows_of(tmp_path / "in-decided.csv"), answers(router, "zzz")
    assert [row["id"] for row in rows] == ["007", "008", "009", "010"] and rows[0]["text"] == "'=A1"
    assert rows[1]["error"] == "the cell is empty" and "exceeds" in rows[2]["error"]
    assert float(rows[3]["size: p(long)"]) == pytest.approx(expected["size"]["probabilities"]["1"], abs=0.02)
    assert (rows[3]["letter"], rows[3]["letter: sure"]) == (expected["letter"]["choice"], "yes")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in-decided.csv", "in.csv"]


def test_json_lines_come_back_as_json_lines(decide, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"state": {"a": 1}, "answers": "mine"}\n{"state": null}\n')
    first, second = map(json.loads, decide("-i", "in.jsonl", "-o", "-", "--threshold", 1)[1].splitlines())
    assert first["answers"] == "mine" and [one["sure"] for one in first["answers (model)"].values()] == [False] * 3
    assert second == {"state": None, "error": "the cell is empty"}


def test_a_killed_run_resumes_and_never_with_other_questions_rows_or_model(decide, remote, tmp_path):
    source, journal = tmp_path / "in.csv", tmp_path / "in-decided.csv.partial"
    source.write_text(table := "text\n" + "".join(f"row {number}\n" for number in range(80)))
    with subprocess.Popen([COMMAND, "decide", *remote, "-i", source], env=ENVIRONMENT) as process:
        eventually(lambda: journal.exists() and journal.read_bytes().count(b"\n") > 3)
        process.send_signal(signal.SIGSTOP)
        refused = decide("-i", source)[2]
        process.kill()
    assert "another slotwise decide is writing" in refused
    # One kept answer is marked, to show that it is not asked again, and the last line is cut short.
    opening, first, *others = journal.read_text().splitlines()
    marked = json.loads(first)[0]
    journal.write_text(kept := "\n".join([opening, json.dumps([marked, {"error": "kept"}]), *others])[:-9])

    assert "with other questions" in decide("-i", source, "--questions", json.dumps(QUESTIONS["loud"]))[2]
    assert "with another model" in decide("-i", source, "-m", "two")[2]
    source.write_text(table.replace("row 5\n", ""))
    assert "on another input" in decide("-i", source)[2]
    assert journal.read_text() == kept

    source.write_text(table)
    assert f"Resuming after {len(others)} rows" in decide("-i", source)[2]
    rows = rows_of(tmp_path / "in-decided.csv")
    assert [row["text"] for row in rows] == table.splitlines()[1:] and not journal.exists()
    assert [number for number, row in enumerate(rows) if not row["letter"]] == [marked]


def test_calibrate_teaches_a_routers_model_and_refits_its_file_for_another(decide, remote, router, tmp_path, capsys):
    def calibrate(*flags):
        return cli.main(["calibrate", *remote[len(ASKED) :], *map(str, flags)]), *capsys.readouterr()

    question = json.dumps({"end": QUESTIONS["letter"] | {"instructions": "Which end?"}})
    rows = [*ROWS, (ROWS[0][0], "last")]
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    _, printed, _ = calibrate("--question", question, "--examples", "rows.csv", "-o", "one.json")
    assert "another label to the state on lines 2" in printed and "line 22: labelled last, answered first" in printed
    taught = json.loads(decide("--questions", question, "--state", "z" * 35)[1])["end"]
    assert (taught["choice"], taught["calibrated"]) == ("last", True)

    [lesson] = router.http.get("/v1/lessons?model=one").json()["data"]
    router.http.delete(f"/v1/lessons/{lesson['id']}?model=one").raise_for_status()
    assert calibrate("--examples", "one.json", "-m", "two", "-o", "two.json")[0] == 0
    one, two = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "two"))
    assert (two["model"], two["name"], two["examples"]) == ("two", "end", one["examples"])
    assert "keeps no examples" in calibrate("--examples", VERSION_1)[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "in.csv", "--overwrite"], "would overwrite an input"),
        (["-o", "link.csv", "--overwrite"], "would overwrite an input"),
        (["-o", "notes.partial"], "exists; choose another --output"),
        (["-o", "notes", "--overwrite"], "is in the way"),
        (["-i", "notes.partial"], "pass --header"),
        (["--questions", '{"q": {"type": "choice"}}'], "questions.q.criteria"),
        (["-m", ""], "name one with -m: "),
        (["-m", "three"], "three"),
        (["--decision-method", "letters"], "cannot change a running server"),
        (["--server", "{server}/nowhere"], "nowhere"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(decide, router, tmp_path, flags, cause):
    (tmp_path / "in.csv").write_text("text\naaa\n")
    (tmp_path / "notes.partial").write_text("My own notes.\n")
    (tmp_path / "link.csv").hardlink_to(tmp_path / "in.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, said = decide("-i", "in.csv", *(flag.replace("{server}", router.url) for flag in flags))
    assert status == 1 and cause in said
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
