"""Files that a released version wrote still load, and are used."""

import shutil
from pathlib import Path

import pytest

from tests.e2e.process import Server
from tests.e2e.test_calibrate import QUESTION
from tests.e2e.test_memory_kinds import hybrid, sliding_window
from tests.released.record import DISK_PROMPT, SHORT_PROMPT, SLOT_PROMPT, write_test_model


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("955261c"), tmp_path_factory.mktemp("released") / "files")
    files = ["--slot-save-path", folder, "--cache-dir", folder / "cache", "--calibration", folder / "calibration.json"]
    with Server("-m", write_test_model(folder), *files) as running:
        yield running


def check_hit(server, prompt):
    warm, cold = (
        server.post("/completion", prompt=prompt, n_predict=1, temperature=0, n_probs=1, cache_prompt=cache)
        for cache in (True, False)
    )
    assert (warm["timings"]["cache_n"], cold["timings"]["cache_n"]) == (len(prompt) - 1, 0)
    [warm], [cold] = warm["completion_probabilities"], cold["completion_probabilities"]
    assert (warm["id"], warm["logprob"]) == (cold["id"], pytest.approx(cold["logprob"], abs=0.02))


def test_a_slot_file_is_restored_without_computing(server):
    def computed():
        return server.http.get("/slots/pool").json()["totals"]["prompt_tokens"]

    before = computed()
    assert server.post("/slots/0?action=restore", filename="slot.bin")["n_restored"] == len(SLOT_PROMPT)
    assert computed() == before
    check_hit(server, SLOT_PROMPT)


@pytest.mark.parametrize("write", [sliding_window, hybrid])
def test_a_slot_file_with_a_state_is_restored_without_computing(tmp_path, write):
    with Server(
        "-m", write(tmp_path / "model.gguf"), "--slot-save-path", Path(__file__).with_name("955261c")
    ) as server:
        server.post("/slots/0?action=restore", filename=f"{write.__name__}.bin")
        assert server.http.get("/slots/pool").json()["totals"]["prompt_tokens"] == 0
        check_hit(server, SHORT_PROMPT + "!")


def test_the_disk_cache_hits(server):
    check_hit(server, DISK_PROMPT)


def test_a_calibration_applies(server):
    for state, label in (("a" * 35, "first"), ("z" * 35, "last")):
        answer = server.post("/v1/systemone", state=state, questions={"q": QUESTION})["answers"]["q"]
        assert (answer["choice"], answer["calibrated"]) == (label, True)
