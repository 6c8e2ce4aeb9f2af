"""Sends each costly request beside a second client: python -m benchmarks.limits

Each case goes at ten times its usual size and at its limit, to a server whose address space is capped at 6 GB. The
costly client leaves after a few seconds. A case passes if the process lives and answers no 5xx, the second client never
waits a second longer than it does alone, and memory returns.
"""

import argparse
import asyncio
import contextlib
import json
import resource
import sys
import time
from dataclasses import dataclass

import httpx
import psutil

from benchmarks.contestant import SLOTWISE, Contestant
from benchmarks.limit_cases import CHAT, COMBINED, HELLO, PLAIN, Case, every_field
from slotwise.server.loading.machine import usable_cores

ADDRESS_SPACE = 6 * 10**9
LONGEST_EXTRA_WAIT = 1.0
MOST_KEPT_MIB = 150
_SETTLING_SECONDS = 15
_MODELS = {
    "chat": ["-hf", "HuggingFaceTB/SmolLM2-135M-Instruct", "--embeddings", "--pooling", "mean"],
    "vision": ["-hf", "HuggingFaceTB/SmolVLM-256M-Instruct"],
    "rerank": ["-hf", "cross-encoder/ms-marco-MiniLM-L6-v2"],
}


@dataclass
class Outcome:
    statuses: set[str]
    extra_wait: float
    peak_mib: float
    kept_mib: float

    def __str__(self) -> str:
        memory = f"peak {self.peak_mib:+.0f} MiB, kept {self.kept_mib:+.0f} MiB"
        return f"{' '.join(sorted(self.statuses))}; +{self.extra_wait:.2f} s, {memory}"

    @property
    def passed(self) -> bool:
        failed = any(status.startswith("5") and status != "501" for status in self.statuses)
        return not failed and self.extra_wait <= LONGEST_EXTRA_WAIT and self.kept_mib <= MOST_KEPT_MIB


async def send(server: Contestant, path: str, data: bytes, key: str) -> str:
    """The status, once all the reply has been read."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    try:
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\nX-Api-Key: {key}\r\n"
        writer.write(f"{head}Content-Length: {len(data)}\r\n\r\n".encode())
        for start in range(0, len(data), 1 << 20):
            writer.write(data[start : start + (1 << 20)])
            await writer.drain()
        status = (await reader.readline())[9:12].decode()
        while await reader.read(1 << 20):
            pass
        return status
    finally:
        writer.transport.abort()


class Trial:
    def __init__(self, server: Contestant, model: str, options: argparse.Namespace) -> None:
        self._server, self._options = server, options
        self._process = psutil.Process(server.process.pid)
        chat = (CHAT, {"messages": HELLO, "max_tokens": 4, "ignore_eos": True})
        self._path, body = ("/v1/rerank", PLAIN["/v1/rerank"]) if model == "rerank" else chat
        self._body = json.dumps(body).encode()
        self._alone = min(asyncio.run(self._second_client()) for _ in range(5))

    async def _second_client(self) -> float:
        started = time.perf_counter()
        status = await send(self._server, self._path, self._body, "costly" if self._options.one_key else "second")
        if status != "200" and not (status == "429" and self._options.one_key):
            raise SystemExit(f"the second client got {status or 'no reply'}:\n{self._server.log()[-2000:]}")
        return time.perf_counter() - started

    def _mib(self) -> float:
        total = 0
        for process in [self._process, *self._process.children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 2**20

    async def run(self, case: Case, size: int) -> Outcome:
        data, before = json.dumps(case.body(size), separators=(",", ":")).encode(), self._mib()
        costly = [asyncio.create_task(send(self._server, case.path, data, "costly")) for _ in range(case.copies)]
        longest, peak, leave_at = 0.0, before, time.perf_counter() + self._options.seconds
        while not all(task.done() for task in costly) and time.perf_counter() < leave_at:
            longest, peak = max(longest, await self._second_client()), max(peak, self._mib())
        statuses = {task.result() if task.done() else "left" for task in costly}
        for task in costly:
            task.cancel()
        while True:
            longest = max(longest, await self._second_client())
            if (kept := self._mib() - before) <= MOST_KEPT_MIB or time.perf_counter() > leave_at + _SETTLING_SECONDS:
                return Outcome(statuses, max(0, longest - self._alone), peak - before, kept)


def try_model(model: str, options: argparse.Namespace) -> list[Outcome]:
    outcomes = []
    flags = ["-c", "8192", "-cram", "64", "-t", str(options.threads), "--api-key", "costly,second"]
    with Contestant([SLOTWISE, *_MODELS[model], *flags]) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
        openapi = httpx.get(f"{server.url}/openapi.json", headers={"x-api-key": "second"}).json()
        trial = Trial(server, model, options)
        for case in [*COMBINED, *every_field(openapi)]:
            if case.model != model or not any(word in case.name for word in options.only):
                continue
            if not outcomes:  # some buffers are touched only by the first request that needs them
                asyncio.run(trial.run(case, case.usual))
            for size in sorted({min(10 * case.usual, case.limit), case.limit}):
                outcomes.append(outcome := asyncio.run(trial.run(case, size)))
                print(f"{'ok  ' if outcome.passed else 'FAIL'} {case.name}, {size:,}: {outcome}", flush=True)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the cases to run")
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=list(_MODELS))
    parser.add_argument("--seconds", type=float, default=5, help="how long the costly client stays")
    parser.add_argument("--one-key", action="store_true", help="both clients use the same API key")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    outcomes = [outcome for model in options.models for outcome in try_model(model, options)]
    passed, longest = sum(one.passed for one in outcomes), max(one.extra_wait for one in outcomes)
    print(f"{passed} of {len(outcomes)} passed; the longest extra wait was {longest:.2f} s")
    return passed < len(outcomes)


if __name__ == "__main__":
    sys.exit(main())
