"""Measures the accuracy of any server's /v1/systemone with no labels, and compares two runs row by row.

The folder holds snips.jsonl, vader5.jsonl, banking77.jsonl and boolq.jsonl; docs/decisions.md says where they are from.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from slotwise.server.tasks.decide.correction import Labels, Matrix, calibration_error

Json = dict[str, Any]

FIRST_UNSEEN = 175  # the prior of `words` was chosen on the lines before this
_RESAMPLES = 10_000
_SENTIMENT = "What is the sentiment of the text?"
_LEVELS = ["very negative", "negative", "neutral", "positive", "very positive"]


@dataclass(frozen=True)
class Task:
    file: str
    question: Callable[[Json, list[Any]], Json]  # from a row and every label of the file
    key: Callable[[Any], str | None]  # from a label; None leaves the row out


@dataclass(frozen=True)
class Case:
    line: int
    body: Json
    key: str  # of the right answer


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


def cases_of(name: str, folder: Path, start: int, count: int) -> list[Case]:
    task = TASKS[name]
    rows = [json.loads(line) for line in (folder / f"{task.file}.jsonl").read_bytes().splitlines()]
    every_label = sorted({row["label"] for row in rows})
    return [
        Case(line, {"state": row["text"], "questions": {"q": task.question(row, every_label)}}, key)
        for line, row in enumerate(rows[start:], start)
        if (key := task.key(row["label"])) is not None
    ][:count]


def ask(client: httpx.Client, body: Json) -> dict[str, float]:
    answer = client.post("/v1/systemone", json=body).raise_for_status().json()["answers"]["q"]
    return answer.get("probabilities") or {"false": 1 - answer["noul"], "true": answer["noul"]}


class Answers:
    """Probabilities by task and line. With a file, each is kept as it comes, so that a run can be resumed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        saved = map(json.loads, path.read_text().splitlines() if path and path.exists() else ())
        self.known = {(task, line): probabilities for task, line, probabilities in saved}

    def add(self, task: str, line: int, probabilities: dict[str, float]) -> None:
        self.known[task, line] = probabilities
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps([task, line, probabilities]), file=file)

    def table(self, task: str, cases: list[Case]) -> tuple[Matrix, Labels]:
        rows = [self.known[task, case.line] for case in cases]
        keys = sorted(rows[0])
        return np.array([[row[key] for key in keys] for row in rows]), np.array([keys.index(c.key) for c in cases])


def mean_with_interval(values: Matrix, sign: str = "") -> str:
    """The interval is the 95% percentile bootstrap."""
    means = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return f"{values.mean():{sign}.3f} ({low:{sign}.2f} to {high:{sign}.2f})"


def outcomes(probabilities: Matrix, labels: Labels) -> Matrix:
    """Two values for each row: whether it is right, and its log loss."""
    return np.array([probabilities.argmax(axis=1) == labels, -np.log(probabilities[range(len(labels)), labels])])


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:9931")
    parser.add_argument("--start", type=int, default=FIRST_UNSEEN, help="lines to pass over")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--answers", type=Path, help="keep the answers in this file, and ask only what it lacks")
    parser.add_argument("--against", type=Path, help="the --answers of another run, to compare on the same rows")
    arguments = parser.parse_args()
    answers, others = Answers(arguments.answers), Answers(arguments.against)
    print("| Task | Chance | Rows | Accuracy | Log loss | ECE | Change in accuracy | Change in log loss |")
    print("|---" * 8 + "|")
    with httpx.Client(base_url=arguments.url, timeout=None) as client:
        for name in arguments.only:
            cases = cases_of(name, arguments.folder, arguments.start, arguments.rows)
            if arguments.against and any((name, case.line) not in others.known for case in cases):
                parser.error(f"{arguments.against} lacks some of these rows of {name}")
            for case in cases:
                if (name, case.line) not in answers.known:
                    answers.add(name, case.line, ask(client, case.body))
            probabilities, labels = answers.table(name, cases)
            results, changes = outcomes(probabilities, labels), ["", ""]
            if arguments.against:
                changes = [mean_with_interval(row, "+") for row in results - outcomes(*others.table(name, cases))]
            cells = [name, f"{1 / probabilities.shape[1]:.2f}", len(cases), *map(mean_with_interval, results)]
            print_row(*cells, f"{calibration_error(probabilities, labels):.2f}", *changes)


if __name__ == "__main__":
    main()
