"""Lessons over HTTP. The tiny models are random, but their hidden states still tell one letter from another."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.e2e.process import Server, run
from tests.tiny_models import write_llama

QUESTION = {"type": "choice", "instructions": "Which letter?", "criteria": {"last": None, "first": None}}
ROWS = [(letter * (30 + length), label) for length in range(6) for letter, label in (("a", "first"), ("z", "last"))]
KEYS = ["--api-key", "ann,bob"]


class User:
    def __init__(self, server, key="ann", model=None):
        self.server, self.headers, self.params = server, {"x-api-key": key}, {"model": model} if model else {}

    def send(self, method, path, status=200, **body):
        reply = self.server.http.request(method, path, json=body or None, headers=self.headers, params=self.params)
        assert reply.status_code == status, reply.text
        return reply.json()

    def teach(self, rows=ROWS, question=QUESTION, status=200, **fields):
        examples = [{"state": state, "label": label} for state, label in rows]
        return self.send(
            "POST", "/v1/lessons", status, **{"name": "q", "question": question, "examples": examples} | fields
        )

    def ask(self, state, question=QUESTION):
        return self.send("POST", "/v1/systemone", state=state, questions={"q": question})["answers"]["q"]

    def knows_letters(self):
        return [self.ask(letter * 40)["choice"] for letter in "az"] == ["first", "last"]


@pytest.fixture(scope="module")
def server(tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "-c", 1024, *KEYS) as server:
        yield server


@pytest.fixture
def ann(server):
    yield (ann := User(server))
    for lesson in ann.send("GET", "/v1/lessons")["data"]:
        ann.send("DELETE", f"/v1/lessons/{lesson['id']}")


def test_a_lesson_is_learned_corrected_and_forgotten(ann):
    untaught = ann.ask("a" * 40)
    lesson = f"/v1/lessons/{ann.teach()['id']}"
    answer = ann.ask("a" * 40)
    assert ann.knows_letters() and answer["calibrated"] and list(answer["probabilities"]) == ["last", "first"]
    assert ann.ask("a" * 32 + " ")["unfamiliarity"] == 0 and ann.ask("Quite another text.")["unfamiliarity"] == 1

    [correction] = ann.teach([("a" * 40, "last")])["added"]
    assert ann.ask("a" * 40)["choice"] == "last" and ann.ask("a" * 29)["choice"] == "first"
    assert ann.send("GET", lesson)["examples"][-1] == {"id": correction, "state": "a" * 40, "label": "last"}
    assert ann.teach([("a" * 40, "first")])["count"] == len(ROWS) + 1 and ann.knows_letters()
    ann.send("DELETE", f"{lesson}/examples/{correction}")
    ann.send("DELETE", f"{lesson}/examples/{correction}", 404)
    assert ann.ask("a" * 40)["probabilities"] == pytest.approx(answer["probabilities"], abs=0.01)

    ann.send("DELETE", lesson)
    assert ann.ask("a" * 40).keys() == untaught.keys() and not ann.ask("a" * 40)["calibrated"]


def test_another_key_neither_sees_nor_feels_a_lesson(server, ann):
    bob, id = User(server, "bob"), ann.teach()["id"]
    assert [lesson["count"] for lesson in ann.send("GET", "/props")["lessons"]] == [len(ROWS)]
    assert bob.send("GET", "/props")["lessons"] == bob.send("GET", "/v1/lessons")["data"] == []
    assert not bob.ask("a" * 30)["calibrated"] and "warning" not in bob.ask("a", QUESTION | {"instructions": "Other?"})
    for method, path in (("GET", ""), ("GET", "/report"), ("GET", "/calibration"), ("DELETE", "")):
        bob.send(method, f"/v1/lessons/{id}{path}", 404)


def test_a_changed_wording_says_that_its_examples_no_longer_apply(ann):
    id = ann.teach()["id"]
    answer = ann.ask("a", QUESTION | {"instructions": "Which one?"})
    assert not answer["calibrated"] and "no longer apply" in answer["warning"] and id in answer["warning"]
    assert "warning" not in ann.ask("a", QUESTION | {"criteria": {"first": "", "last": None}})
    name = ann.send("GET", f"/v1/lessons/{id}")["name"]
    questions = [{"type": "predicate", "name": one, "instructions": "Which one?"} for one in (name, "other")]
    answers = ann.send("POST", "/v1/decisions", input="a", questions=questions)["answers"]
    assert ["warning" in answer for answer in answers] == [True, False]


def test_every_type_is_taught_and_answered_in_one_request(ann):
    noul, score = {"type": "noul", "instructions": "Late?"}, {"type": "score", "criteria": ["low", "middle", "high"]}
    ann.teach([(state, label == "last") for state, label in ROWS], noul, name="noul")
    ann.teach([(state, 2 * (label == "last")) for state, label in ROWS], score, name="score", fit=False)
    questions = {"noul": noul, "plain": QUESTION, "score": score}
    answers = ann.send("POST", "/v1/systemone", state="z" * 40, questions=questions)["answers"]
    assert list(answers) == list(questions) and [one["calibrated"] for one in answers.values()] == [True, False, True]
    assert answers["noul"]["noul"] > 0.7 and answers["score"]["score"] > 1.4
    assert answers["score"]["score"] == pytest.approx(ann.ask("z" * 40, score)["score"], abs=0.02)


def test_the_report_holds_each_example_out(ann):
    report = ann.send("GET", f"/v1/lessons/{ann.teach([*ROWS, ('a' * 29, 'last')])['id']}/report")
    *_, wrong = report["examples"]
    assert report["keys"] == ["first", "last"] and 0.7 < report["accuracy"] < 1
    assert wrong["after"][0] > 0.5 and sum(report["weights"].values()) == pytest.approx(1, abs=0.01)
    assert wrong["before"][0] == pytest.approx(
        User(ann.server, "bob").ask("a" * 29)["probabilities"]["first"], abs=0.01
    )


def test_many_options_are_no_longer_scored_once_there_are_enough_examples(ann):
    letters = "abcdefghijklmnopq"
    question = {"type": "choice", "criteria": dict.fromkeys(letters)}
    id = ann.teach([(letter * length, letter) for letter in letters for length in (8, 9, 10, 11)], question)["id"]
    assert "option_scores" not in ann.send("GET", f"/v1/lessons/{id}/report")["weights"]
    assert ann.ask("k" * 12, question)["choice"] == "k"


@pytest.mark.parametrize(
    ("rows", "question", "param", "cause"),
    [
        ([*ROWS, ("b", "second")], QUESTION, "examples.12.label", "'second' is not one of first, last"),
        ([*ROWS, (" ", "last")], QUESTION, "examples.12.state", "must not be empty"),
        ([*ROWS, ("b" * 2000, "last")], QUESTION, "examples.12.state", "1024"),
        (ROWS, {"type": "choice", "criteria": {"first": None}}, "question.criteria", "fewer than two options"),
        (ROWS, {"criteria": QUESTION["criteria"]}, "question.type", "is required"),
    ],
)
def test_a_fault_is_named_and_nothing_is_taught(ann, rows, question, param, cause):
    error = ann.teach(rows, question, 400)["error"]
    assert error["param"] == param and error["message"].startswith(param) and cause in error["message"]
    assert ann.send("GET", "/v1/lessons")["data"] == []


def test_a_calibration_file_serves_every_key_and_any_model(ann, tiny_model_path, tmp_path):
    fields = ann.send("GET", f"/v1/lessons/{ann.teach()['id']}/calibration")
    assert fields["version"] == 2 and [(one["state"], one["label"]) for one in fields["examples"]] == ROWS
    (file := tmp_path / "letters.json").write_text(json.dumps(fields))
    for model in (tiny_model_path, write_llama(tmp_path / "other.gguf", seed=1)):
        with Server("-m", model, "-t", 1, "--calibration", file, *KEYS) as server:
            bob = User(server, "bob")
            assert bob.knows_letters() and ("reading" in server.log) == (model != tiny_model_path)
            report = bob.send("GET", f"/v1/lessons/{bob.teach([('a' * 30, 'last')])['id']}/report")
            assert len(report["examples"]) == 1 and bob.send("GET", "/props")["calibrations"][0]["count"] == len(ROWS)
            assert [user.ask("a" * 30)["choice"] for user in (bob, User(server))] == ["last", "first"]


def test_a_routers_models_share_lessons_that_outlive_a_swap_and_are_on_disk(tmp_path):
    (models := tmp_path / "models").mkdir()
    write_llama(models / "chat.gguf")
    write_llama(models / "embed.gguf", {".pooling_type": 1})
    flags = ["-t", 1, "--lessons", tmp_path / "lessons.sqlite", *KEYS]
    with Server("--models-dir", models, "--models-max", 1, *flags) as server:
        chat, embed = User(server, model="chat"), User(server, model="embed")
        chat.teach()
        assert embed.knows_letters() and embed.send("GET", "/props")["lessons"][0]["count"] == len(ROWS)
        assert User(server, "bob", "embed").send("GET", "/props")["lessons"] == []
        reworded = {"q": QUESTION | {"instructions": "Other?"}}
        assert (
            "no longer" in embed.send("POST", "/v1/systemone", 400, state="a", questions=reworded)["error"]["message"]
        )
        embed.teach([("a" * 30, "last")])
        assert chat.ask("a" * 30)["choice"] == "last"
        with Server("-m", models / "chat.gguf", *flags) as another:  # the first has had no chance to save anything
            assert User(another).ask("a" * 30)["choice"] == "last" and "reading" not in another.log


def test_another_programs_database_is_left_alone(tiny_model_path, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    result = run("-m", tiny_model_path, "--port", 0, "--lessons", path)
    assert result.returncode == 1 and "another program's database" in result.stderr and path.read_bytes() == before
