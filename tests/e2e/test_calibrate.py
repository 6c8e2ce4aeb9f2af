import json
from pathlib import Path

import pytest

from tests.decision_models.models import write_decision_model
from tests.e2e.process import Server, run
from tests.tiny_models import write_llama

VERSION_1 = Path(__file__).parents[1] / "released/955261c/calibration.json"
QUESTION = {"type": "choice", "instructions": "Which letter?", "criteria": {"first": None, "last": None}}
ROWS = [(letter * (30 + length), label) for length in range(10) for letter, label in (("a", "first"), ("z", "last"))]


def calibrate(model, folder, rows=ROWS, *flags):
    (folder / "rows.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    inputs = ["--question", json.dumps(QUESTION), "--examples", "rows.csv"]
    return run("calibrate", "-m", model, "-t", 1, *inputs, *flags, cwd=folder)


@pytest.fixture(scope="module")
def calibration(tiny_model_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    result = calibrate(tiny_model_path, folder)
    assert result.returncode == 0, result.stderr
    return folder / "calibration.json", result.stdout


def test_it_reports_before_and_after(calibration):
    _, printed = calibration
    assert "20 examples" in printed and "calibration error" in printed and "##|" in printed
    [accuracies] = [line.split() for line in printed.splitlines() if line.startswith("accuracy")]
    assert float(accuracies[1]) < 0.8 <= float(accuracies[2])
    assert "20 rows are too few" in printed and "--threshold 0." in printed and "Confusion" in printed


def test_the_file_corrects_its_own_question_and_no_other(tiny_model_path, calibration):
    reordered = QUESTION | {"criteria": {"last": None, "first": None}}
    questions = {"same": reordered, "other": QUESTION | {"instructions": "Which one?"}}
    with Server("-m", tiny_model_path, "-t", 1, "--calibration", calibration[0]) as server:
        for state, label in (("a" * 35, "first"), ("z" * 35, "last")):
            same, other = server.post("/v1/systemone", state=state, questions=questions)["answers"].values()
            assert (same["choice"], same["calibrated"], other["calibrated"]) == (label, True, False)
            assert same["confidence"] == pytest.approx(2 * same["probabilities"][label] - 1)


def test_a_decision_model_is_calibrated_too(tmp_path):
    model = write_decision_model(tmp_path / "openjev.gguf", "openjev")
    assert calibrate(model, tmp_path).returncode == 0
    with Server("-m", model, "-t", 1, "--calibration", tmp_path / "calibration.json") as server:
        for state, label in ROWS[8:10]:
            answer = server.post("/v1/systemone", state=state, questions={"q": QUESTION})["answers"]["q"]
            assert (answer["choice"], answer["calibrated"]) == (label, True)


def test_a_file_of_version_1_is_refused_for_other_weights_or_another_method(tiny_model_path, tmp_path):
    its_own = write_llama(tmp_path / "tiny.gguf", weight_type="F16")
    for flags, cause in (
        (["-m", tiny_model_path], "made for another model"),
        (["-m", its_own, "--decision-method", "letters"], "made with the method words/1, not letters/1"),
    ):
        result = run(*flags, "--port", 0, "--calibration", VERSION_1)
        assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        (ROWS[:4], [], "4 labelled examples are too few"),
        (ROWS[::2], [], "every example has the label 'first'"),
        (ROWS, ["-o", "rows.csv"], "would overwrite an input"),
        ([("x" * 999, "last"), *ROWS], ["-c", 256], "rows.csv, line 2: request (1"),
    ],
)
def test_unusable_examples_are_refused(tiny_model_path, tmp_path, rows, flags, cause):
    result = calibrate(tiny_model_path, tmp_path, rows, *flags)
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "calibration.json").exists()
