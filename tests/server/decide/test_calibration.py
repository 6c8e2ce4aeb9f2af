import json
from pathlib import Path

import numpy as np
import pytest

from slotwise.server.decisions.questions import Answer, Question
from slotwise.server.errors import StartupError
from slotwise.server.tasks.decide.calibration import identity, read_calibration
from slotwise.server.tasks.decide.correction import accuracy, calibration_error, fit, held_out, softmax

VERSION_1 = Path(__file__).parent / "recorded" / "calibration-v1.json"


def simulated(rows, options, seed=0):
    """True probabilities, labels drawn from them, and what an overconfident, biased model would say."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, options))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(logits), labels, softmax(3 * logits + 12 * np.eye(options)[0])


@pytest.mark.parametrize("options", [2, 5])
def test_a_fit_undoes_bias_and_overconfidence(options):
    truth, labels, said = simulated(2300, options)
    corrected = fit(said[:300], labels[:300]).apply(said[300:])
    assert np.abs(corrected - truth[300:]).mean() < 0.04
    assert calibration_error(corrected, labels[300:]) < 0.06 < 0.2 < calibration_error(said, labels)


def test_held_out_accuracy_is_chance_when_labels_are_noise():
    _, _, said = simulated(100, 10)
    labels = np.arange(100) % 10
    assert accuracy(held_out(said, labels), labels) < 0.2


def test_certain_or_constant_answers_give_a_finite_fit():
    labels = np.arange(20) % 2
    assert fit(np.eye(2)[labels], labels).apply(np.array([1.0, 0.0]))[0] > 0.9
    assert fit(np.full((20, 2), 0.5), labels).apply(np.array([0.5, 0.5])) == pytest.approx([0.5, 0.5])


def test_calibration_error_weighs_each_bin_by_its_rows():
    said = np.array([[0.95, 0.05]] * 3 + [[0.35, 0.65]])
    assert calibration_error(said, np.array([0, 0, 0, 0])) == pytest.approx((3 * 0.05 + 0.65) / 4)


def test_a_version_1_file_is_read_applied_and_written_back(tmp_path):
    calibration = read_calibration(VERSION_1)
    answer = calibration.apply(calibration.question, Answer({"sales": 0.8, "billing": 0.2}, 0.6))
    assert answer.calibrated and answer.probabilities == pytest.approx({"sales": 0.5, "billing": 0.5}, abs=1e-6)
    calibration.write(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == VERSION_1.read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "its version is 2"),
        ({"format": "other"}, "not a whole file"),
        ({"bias": [0.0]}, "does not have the question's options"),
        ({"keys": ["sales", "billing"]}, "does not have the question's options"),
        ({"bias": [0.0, float("nan")]}, "out of range"),
        ({"weights": {"a": 1}}, "damaged"),
        ({"question": {}}, "'type' is missing"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, message):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(StartupError, match=message):
        read_calibration(tmp_path / "bad.json")


def test_a_question_is_known_by_its_content():
    asked = identity(Question("a", "choice", "Which?", {"x": None, "y": "Why"}))
    assert asked == identity(Question("b", "choice", "Which? ", {"y": "Why", "x": ""}))
    assert asked != identity(Question("a", "choice", "Which?", {"x": None, "z": "Why"}))
    assert identity(Question("a", "noul", "Is it?")) == identity(Question("a", "noul", "Is it?", {"true": None}))
    assert identity(Question("a", "score", None, ["x", "y"])) != identity(Question("a", "score", None, ["y", "x"]))
