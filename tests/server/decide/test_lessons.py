"""The parts of teaching that need no server: the learner, the store, the file and the engine's layers."""

import asyncio
import json

import numpy as np
import pytest

from slotwise.server.decisions.questions import Query, Question
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.tasks.decide import lesson_store
from slotwise.server.tasks.decide.correction import accuracy, calibration_error, softmax
from slotwise.server.tasks.decide.learner import SCORES, Classifier, Learner, TrainingSet
from slotwise.server.tasks.decide.lesson import Example, Lesson
from slotwise.server.tasks.decide.lesson_file import LessonFile, read_calibration_file
from slotwise.server.tasks.decide.lesson_store import LessonStore
from slotwise.server.tasks.decide.ridge import Ridge
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.prefill import prefill_all
from slotwise.slots.llama.step import layers
from slotwise.slots.request import LayerQuery, Request, Score
from slotwise.slots.tokens import TokenCache
from tests.server.in_process import TEXT, greedy, loaded, same

QUESTION = Question("q", "choice", "Which letter?", {"first": None, "last": None})
LETTERS = [Example(letter * size, label) for size in range(20, 26) for letter, label in (("a", "first"), ("z", "last"))]


def simulated(count, hidden, scored, options=4):
    """Training rows, test rows and test labels. `hidden` and `scored` say how much each source knows."""
    random = np.random.default_rng(0)
    labels = random.integers(options, size=count + 2000)
    rows = {
        "layer": random.normal(size=(len(labels), 60)) + hidden * random.normal(size=(options, 60))[labels],
        SCORES: random.normal(size=(len(labels), options)) + scored * np.eye(options)[labels],
    }
    training = TrainingSet({source: one[:count] for source, one in rows.items()}, labels[:count], count, options)
    return training, {source: one[count:] for source, one in rows.items()}, labels[count:]


@pytest.mark.parametrize(("hidden", "scored", "best"), [(0.4, 0, "layer"), (0, 2.5, SCORES)])
def test_the_classifier_leans_on_the_source_that_knows_and_is_calibrated(hidden, scored, best):
    training, rows, labels = simulated(200, hidden, scored)
    classifier = Classifier(training)
    assert classifier.shares[best] > 0.8
    assert accuracy(classifier(rows), labels) > 0.85 and calibration_error(classifier(rows), labels) < 0.06


@pytest.mark.parametrize("count", [1, 3, 20])
def test_a_few_examples_with_useless_hidden_states_do_little_harm(count):
    training, rows, labels = simulated(count, 0, 2.5)
    assert accuracy(Classifier(training)(rows), labels) > accuracy(softmax(rows[SCORES]), labels) - 0.03


def test_a_lone_example_is_held_out_with_the_untaught_answer():
    training, _, _ = simulated(1, 0, 2.5)
    assert Learner.fit(training, "layer").held_out() == pytest.approx(softmax(training.rows[SCORES]))


def test_held_out_answers_are_at_chance_when_labels_are_noise():
    training, _, _ = simulated(200, 0, 0)
    held_out = Learner.fit(training, "layer").held_out()
    assert accuracy(held_out, training.labels) < 0.35 and held_out.max(axis=1).mean() < 0.45


@pytest.mark.parametrize("width", [10, 100], ids=["more rows than columns", "fewer"])
def test_a_left_out_prediction_does_not_depend_on_the_rows_own_target(width):
    random = np.random.default_rng(0)
    rows, targets = random.normal(size=(40, width)), random.normal(size=(40, 1))
    one, other = Ridge(rows, targets), Ridge(rows, targets + 0.1 * (np.arange(40) == 7)[:, None])
    assert one.left_out[7] == pytest.approx(other.left_out[7]) and one(rows)[7] != pytest.approx(other(rows)[7])


def test_one_in_twenty_familiar_states_is_flagged_and_every_strange_one():
    training, rows, _ = simulated(200, 1, 0)
    unfamiliarity = Learner.fit(training, "layer").neighbourhood.unfamiliarity
    assert 0.01 < np.mean([unfamiliarity(row)[0] > 0.95 for row in rows["layer"][:500]]) < 0.1
    assert min(unfamiliarity(row)[0] for row in np.random.default_rng(1).normal(size=(20, 60)) * 2) > 0.95


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MAX_EXAMPLES", "examples in this lesson"),
        ("MAX_LESSONS", "2 lessons"),
        ("MAX_EXAMPLES_IN_ALL", "examples in all lessons"),
        ("MAX_TEXT_BYTES", "bytes of text"),
    ],
)
def test_a_limit_refuses_the_whole_addition_and_binds_only_its_key(monkeypatch, limit, cause):
    store = LessonStore()
    monkeypatch.setattr(lesson_store, limit, 100 if "BYTES" in limit else 1)
    store.add("ann", QUESTION, LETTERS[:1])
    before = store.listing("ann")
    with pytest.raises(RequestError, match=cause):
        store.add("ann", Question("other", "choice", "Other?", QUESTION.criteria), LETTERS)
    assert store.listing("ann") == before and store.add("bob", QUESTION, LETTERS[:1]).count == 1


def test_a_state_is_the_same_however_its_spaces_and_accents_are_written():
    assert Example("Caf\xe9 open?\n", "").id == Example("Cafe\u0301  open?\r\n", "").id != Example("Cafe open?", "").id


def test_a_removed_example_leaves_nothing_in_the_file(tmp_path):
    store = LessonStore(str(path := tmp_path / "lessons"))
    id = store.add("", QUESTION, LETTERS).id
    store.save_features("", id, "model", {LETTERS[0].id: {"layer": np.ones(4, np.float16)}})
    store.remove("", id, LETTERS[-1].id)
    assert LETTERS[-1].state.encode() not in path.read_bytes() and LETTERS[-2].state.encode() in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    assert store.remove("", id) and store.listing("") == [] and store.features("", id, "model") == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "its version is 3"),
        ({"examples": [{"state": "a", "label": "second"}]}, "examples.0.label: 'second' is not one of"),
        ({"question": {"type": "CHOICE"}}, "type must be choice, score or noul"),
        ({"examples": []}, "examples: there must be"),
        ({"examples": ["a"]}, "damaged"),
        ({"features": {"x": {"layer": "AAA="}, "y": {"layer": "AAAAAA=="}}}, "differ in length"),
        ({"features": {"x": {"layer": "AH4="}}}, "not a number"),
    ],
)
def test_a_file_of_version_2_is_read_back_unless_it_is_bad(tmp_path, change, message):
    features = {LETTERS[0].id: {"layer": np.array([0.5, -2], np.float16)}}
    data = LessonFile(Lesson(QUESTION, len(LETTERS)), LETTERS, "tiny", "words/1", "reader", features).as_bytes()
    (path := tmp_path / "file.json").write_bytes(data)
    assert read_calibration_file(path).as_bytes() == data
    path.write_text(json.dumps(json.loads(data) | change))
    with pytest.raises(StartupError, match=message):
        read_calibration_file(path)


def test_hidden_states_are_the_same_in_pieces_after_caching_and_leave_replies_as_they_were(tiny_model_path):
    queries = (LayerQuery(0, range(3, 90)), LayerQuery(1, range(99, 100)))
    request = Request(TokenCache(list(range(30, 130))), Score(queries))
    with loaded("-m", tiny_model_path) as assistant:
        reply = assistant.reply(TEXT, greedy(), raw=True)
        [whole] = assistant.wait(prefill_all(assistant.runtime, [request]))
        assert same(reply, assistant.reply(TEXT, greedy(), raw=True))
    with loaded("-m", tiny_model_path, "-b", 40, "-ub", 40) as assistant:

        async def beside_others():
            other = Request(TokenCache(list(range(140, 160))), Score())
            return await asyncio.gather(*(prefill_all(assistant.runtime, [one]) for one in (other, request)))

        for cached in (0, 3):
            _, [pieces] = assistant.wait(beside_others())
            assert pieces.usage.cached_tokens == cached and np.allclose(pieces.layer_sums, whole.layer_sums, atol=0.01)
    assert np.linalg.norm(whole.layer_sums[1]) == pytest.approx(1)


def test_a_model_whose_layers_cannot_be_read_learns_from_its_last(tiny_model_path, monkeypatch):
    monkeypatch.setattr(layers, "READABLE", ())
    with loaded("-m", tiny_model_path) as assistant:
        decisions = assistant.runtime.service(Decisions)
        id = assistant.wait(decisions.teacher.add(QUESTION, LETTERS))["id"]
        assert assistant.wait(decisions.teacher.report(id))["weights"].keys() == {"last_layer", SCORES}
        assert assistant.wait(decisions.decide(Query("z" * 30, [QUESTION]))).answers["q"].likeliest == "last"
