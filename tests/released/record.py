"""Has a released version write its files, for test_released_files.py.

git archive COMMIT | tar -x -C FOLDER
python -m tests.released.record FOLDER tests/released/COMMIT
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.e2e.process import Server, run
from tests.e2e.test_calibrate import QUESTION, ROWS
from tests.e2e.test_memory_kinds import hybrid, sliding_window
from tests.tiny_models import write_llama

SLOT_PROMPT = "What a slot file holds must load for ever."
SHORT_PROMPT = "Longer than the window."
DISK_PROMPT = "So must all that the disk cache has kept."


def write_test_model(folder):
    return write_llama(folder / "tiny.gguf", weight_type="F16")


def record_other_kinds(target, scratch):
    """Slot files of the models whose state is more than a KV cell for each token."""
    for write in (sliding_window, hybrid):
        flags = ["-m", write(scratch / "kind.gguf"), "--slot-save-path", target]
        with Server(*flags, environment={"PYTHONPATH": str(scratch)}) as server:
            server.post("/completion", prompt=SHORT_PROMPT, id_slot=0, n_predict=1)
            server.post("/slots/0?action=save", filename=f"{write.__name__}.bin")


def record(source, target, scratch):
    (scratch / "slotwise").symlink_to(source)
    released = {"PYTHONPATH": str(scratch)}
    model = write_test_model(scratch)
    with Server("-m", model, "--slot-save-path", target, environment=released) as server:
        assert "kernels" not in server.http.get("/props").json(), "this is not the released version"
        server.post("/completion", prompt=SLOT_PROMPT, id_slot=0, n_predict=1)
        server.post("/slots/0?action=save", filename="slot.bin")
    with Server("-m", model, "--cache-dir", target / "cache", environment=released) as server:
        server.post("/completion", prompt=DISK_PROMPT, n_predict=1)
    record_other_kinds(target, scratch)
    (scratch / "rows.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in ROWS))
    inputs = ["--question", json.dumps(QUESTION), "--examples", scratch / "rows.csv"]
    run("calibrate", "-m", model, *inputs, "-o", target / "calibration.json", environment=released, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), Path(folder))
