"""Measures the accuracy of any server's /v1/systemone, with no labels and after a calibration on 100 rows.

The folder holds snips.jsonl, vader5.jsonl, banking77.jsonl and boolq.jsonl; docs/decisions.md says where they are from.
"""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from slotwise.server.tasks.decide.correction import Labels, Matrix, accuracy, calibration_error, fit

Json = dict[str, Any]

_FITTING_ROWS = 100
_SENTIMENT = "What is the sentiment of the text?"
_LEVELS = ["very negative", "negative", "neutral", "positive", "very positive"]


@dataclass(frozen=True)
class Task:
    file: str
    question: Callable[[Json, list[Any]], Json]  # from a row and every label of the file
    key: Callable[[Any], str | None]  # from a label; None leaves the row out


def _intent(_: Json, labels: list[Any]) -> Json:
    return {"type": "choice", "instructions": "What is the user's intent?", "criteria": dict.fromkeys(labels)}


def _fixed(kind: str, instructions: str, criteria: Any = None) -> Callable[[Json, list[Any]], Json]:
    return lambda *_: {"type": kind, "instructions": instructions, "criteria": criteria}


def _polarity(low: str, high: str) -> Callable[[int], str | None]:
    return lambda level: None if level == 2 else high if level > 2 else low


TASKS = {
    "snips": Task("snips", _intent, str),
    "polarity-choice": Task(
        "vader5", _fixed("choice", _SENTIMENT, {"negative": None, "positive": None}), _polarity("negative", "positive")
    ),
    "polarity-noul": Task(
        "vader5", _fixed("noul", "Is the sentiment of the text positive?"), _polarity("false", "true")
    ),
    "vader5-score": Task("vader5", _fixed("score", _SENTIMENT, _LEVELS), str),
    "banking77": Task("banking77", _intent, str),
    "boolq": Task("boolq", lambda row, _: {"type": "noul", "instructions": f"{row['question']}?"}, json.dumps),
}


def ask(client: httpx.Client, task: Task, folder: Path, start: int, count: int) -> tuple[Matrix, Labels]:
    rows = [json.loads(line) for line in (folder / f"{task.file}.jsonl").read_bytes().splitlines()]
    every_label = sorted({row["label"] for row in rows})
    probabilities, labels = [], []
    for row in [row for row in rows if task.key(row["label"]) is not None][start : start + count]:
        body = {"state": row["text"], "questions": {"q": task.question(row, every_label)}}
        answer = client.post("/v1/systemone", json=body).raise_for_status().json()["answers"]["q"]
        found = answer.get("probabilities") or {"false": 1 - answer["noul"], "true": answer["noul"]}
        probabilities.append([found[key] for key in sorted(found)])
        labels.append(sorted(found).index(task.key(row["label"])))
    return np.array(probabilities), np.array(labels)


def cells(probabilities: Matrix, labels: Labels) -> list[str]:
    share, rows = accuracy(probabilities, labels), len(labels)
    error = math.sqrt(share * (1 - share) / rows)
    return [str(rows), f"{share:.3f} ± {error:.3f}", f"{calibration_error(probabilities, labels):.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--start", type=int, default=0, help="rows to pass over")
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    print("| Task | Chance | Rows | Accuracy | ECE | Held-out rows | Calibrated accuracy | Calibrated ECE |")
    print("|---" * 8 + "|")
    with httpx.Client(base_url=arguments.url, timeout=None) as client:
        for name in arguments.only:
            probabilities, labels = ask(client, TASKS[name], arguments.folder, arguments.start, arguments.rows)
            row = [name, f"{1 / probabilities.shape[1]:.2f}", *cells(probabilities, labels)]
            if len(labels) > _FITTING_ROWS and name != "boolq":  # each of its rows asks another question
                correction = fit(probabilities[:_FITTING_ROWS], labels[:_FITTING_ROWS])
                row += cells(correction.apply(probabilities[_FITTING_ROWS:]), labels[_FITTING_ROWS:])
            print(f"| {' | '.join([*row, '', '', ''][:8])} |", flush=True)


if __name__ == "__main__":
    main()
