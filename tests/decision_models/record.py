"""Records llama-server's answers: python -m tests.decision_models.record path/to/llama-server [TYPE...]"""

import argparse
import json
import tempfile
from pathlib import Path

import httpx

from benchmarks.contestant import Contestant
from tests.decision_models.cases import cases_for
from tests.decision_models.models import RECIPES, WINDOW, model_flags

RECORDED = Path(__file__).with_name("recorded")
# One slot, so that no prompt shares a batch, and a batch that holds any of them.
FLAGS = ["-np", "1", "-b", str(WINDOW), "-ub", str(WINDOW)]


def record(peer, name, folder):
    lines = []
    with Contestant([peer, *model_flags(Path(folder), name), *FLAGS]) as server:
        for case, body in cases_for(name).items():
            response = httpx.post(f"{server.url}/v1/systemone", json=body, timeout=120)
            assert response.is_success, f"{name}, {case}: {response.text}"
            reply = response.json(parse_float=lambda text: round(float(text), 4))
            kept = {"input_tokens": reply["usage"]["input_tokens"], "answers": reply["answers"]}
            lines.append(f"{json.dumps(case)}: {json.dumps(kept, separators=(',', ':'))}")
    (RECORDED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("types", nargs="*", default=list(RECIPES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.types:
            record(arguments.peer, name, folder)


if __name__ == "__main__":
    main()
