"""Measures what a server learns from examples, on rows that it was not taught. It removes the lessons that it makes.

The folder is that of benchmarks.decisions.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks.decisions import Case, Json, cases_of
from slotwise.server.tasks.decide.correction import calibration_error

# Examples to teach, the task whose rows are off-topic, and how many parts of the rows take turns as the test.
TASKS = {
    "snips": (100, "banking77", 1),
    "polarity-choice": (100, "banking77", 1),
    "polarity-noul": (100, "snips", 1),
    "vader5-score": (100, "snips", 1),
    "banking77": (385, "snips", 3),
}
_ALL, _FEW, _CORRECTIONS, _OFF_TOPIC = 600, 20, 10, 100
_UNFAMILIAR = 0.95
_AT_ONCE = 8


class Server:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client

    def post(self, path: str, body: Json) -> Json:
        reply: Json = self.client.post(path, json=body).raise_for_status().json()
        return reply

    def teach(self, cases: list[Case]) -> str:
        examples = [{"state": case.body["state"], "label": case.key} for case in cases]
        return str(self.post("/v1/lessons", {"question": cases[0].body["questions"]["q"], "examples": examples})["id"])

    @contextlib.contextmanager
    def taught(self, cases: list[Case]) -> Iterator[None]:
        id = self.teach(cases)
        try:
            yield
        finally:
            self.client.delete(f"/v1/lessons/{id}").raise_for_status()

    def ask(self, case: Case) -> Json:
        answer: Json = self.post("/v1/systemone", case.body)["answers"]["q"]
        return (
            {"probabilities": {"false": 1 - answer["noul"], "true": answer["noul"]}} | answer
            if "noul" in answer
            else answer
        )

    def ask_all(self, cases: list[Case]) -> list[Json]:
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            return list(threads.map(self.ask, cases))

    def right(self, cases: list[Case]) -> list[bool]:
        return _right(self.ask_all(cases), cases)


def _right(answers: list[Json], cases: list[Case]) -> list[bool]:
    shares = (answer["probabilities"] for answer in answers)
    return [max(one, key=one.get) == case.key for one, case in zip(shares, cases, strict=True)]


def _with_state(case: Case, state: str) -> Case:
    return replace(case, body=case.body | {"state": state})


def _flagged(answers: list[Json]) -> str:
    return f"{np.mean([answer['unfamiliarity'] > _UNFAMILIAR for answer in answers]):.2f}"


def accuracy(server: Server, name: str, folder: Path, rows: int) -> list[object]:
    """| Task | Examples | Rows | Accuracy | ECE | Unfamiliar, on topic | Off topic |"""
    count, other, turns = TASKS[name]
    cases = cases_of(name, folder, 0, _ALL)
    strangers = [_with_state(cases[0], case.body["state"]) for case in cases_of(other, folder, 0, _OFF_TOPIC)]
    tested, answers, off_topic, share = [], [], [], len(cases) // turns
    for turn in range(turns):
        turned = cases[turn * share :] + cases[: turn * share]
        with server.taught(turned[:count]):
            tested += (held := turned[count:][-min(rows, share) :])
            answers += server.ask_all(held)
            off_topic = off_topic or server.ask_all(strangers)
    keys = sorted(answers[0]["probabilities"])
    probabilities = np.array([[answer["probabilities"][key] for key in keys] for answer in answers])
    error = calibration_error(probabilities, np.array([keys.index(case.key) for case in tested]))
    share_right = f"{np.mean(_right(answers, tested)):.3f}"
    return [name, count, len(tested), share_right, f"{error:.3f}", _flagged(answers), _flagged(off_topic)]


def few(server: Server, name: str, folder: Path, rows: int) -> list[object]:
    """| Task | Rows | No labels | 20 labels | Corrected, then right | Reworded, then right |"""
    cases = cases_of(name, folder, 0, _ALL)
    tested = cases[_FEW:][-rows:]
    before = server.right(tested)
    with server.taught(cases[:_FEW]):
        after = server.right(tested)
        wrong = [case for case, right in zip(tested, after, strict=True) if not right][:_CORRECTIONS]
        for case in wrong:
            server.teach([case])
        reworded = [_with_state(case, f"Hello, {case.body['state'].lower()} Thanks") for case in wrong]
        stuck = [f"{sum(server.right(again))} of {len(wrong)}" for again in (wrong, reworded)]
    return [name, len(tested), f"{np.mean(before):.3f}", f"{np.mean(after):.3f}", *stuck]


def speed(server: Server, name: str, folder: Path, rows: int) -> list[object]:
    """| Task | Untaught, ms | Taught, ms | One more example, ms | Chat before, ms | Chat after, ms |"""
    cases, count = cases_of(name, folder, 0, _ALL), TASKS[name][0]
    tested = cases[count:][: min(rows, _FEW)]

    def median(work: Callable[[Case], object], cases: list[Case]) -> str:
        seconds = []
        for case in cases:
            started = time.perf_counter()
            work(case)
            seconds.append(time.perf_counter() - started)
        return f"{1000 * statistics.median(seconds):.0f}"

    def chat(case: Case) -> None:
        options = {"n_predict": 64, "temperature": 0, "ignore_eos": True, "cache_prompt": False}
        server.post("/completion", {"prompt": case.body["state"], **options})

    chatting = partial(median, chat, tested[:5])
    chatting()  # replies are quicker the second time, which must not count for or against teaching
    untaught, chat_before = median(server.ask, tested), chatting()
    with server.taught(cases[:count]):
        taught, learning = median(server.ask, tested), median(lambda case: server.teach([case]), tested)
        return [name, untaught, taught, learning, chat_before, chatting()]


def main() -> None:
    tables = {table.__name__: table for table in (accuracy, few, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables, help="speed needs a server that has not been taught since it started")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:9931")
    parser.add_argument("--rows", type=int, default=_ALL, help="the most to test on")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    table = tables[arguments.table]
    print(heading := str(table.__doc__), "|---" * (heading.count("|") - 1) + "|", sep="\n")
    with httpx.Client(base_url=arguments.url, timeout=None) as client:
        for name in arguments.only:
            cells = table(Server(client), name, arguments.folder, arguments.rows)
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
