"""Runs a random model of every architecture beside llama-server, and compares their probabilities."""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx

from benchmarks.architecture_cases import FLAGS, Missed, chat, gaps
from benchmarks.architecture_models import generate
from benchmarks.contestant import SLOTWISE, Contestant
from slotwise.server.loading.engine_options import HEAD_ARCHITECTURES

TOLERANCE = 0.01  # of the gap that a wrong prefix makes
# On this model llama-server reads the logits of a pass's first token for its last, so it is right only token by token.
_PEER_FLAGS = {"cogvlm-dense": ["-ub", "1"]}


@contextlib.contextmanager
def serving(program: str, *flags: str) -> Iterator[httpx.Client]:
    with (
        Contestant([program, *FLAGS, *flags]) as server,
        httpx.Client(base_url=server.url, timeout=120, verify=False) as http,
    ):
        yield http


def verdict(found: dict[str, float]) -> str:
    cases = dict(found)
    wrong = cases.pop("wrong prefix")
    failed = ", ".join(f"{name} {gap:.2g}" for name, gap in cases.items() if not gap <= TOLERANCE * wrong)
    return f"{f'DIFFERS ({failed})' if failed else 'same'}: at most {max(cases.values()):.2g}, wrong prefix {wrong:.2g}"


def compare(peer: str, model: Path) -> list[str]:
    """A line for each choice of kernels."""
    with contextlib.ExitStack() as stack:
        try:
            reference = stack.enter_context(serving(peer, "-m", str(model), *_PEER_FLAGS.get(model.stem, ())))
            chat(reference)
        except (SystemExit, Missed, httpx.TransportError):
            return [f"{model.stem}: skipped, as llama-server does not chat with it"]
        lines = []
        for kernels in ("auto", "engine"):
            start = partial(serving, SLOTWISE, "-m", str(model), "--kernels", kernels)
            found: dict[str, float] = {}
            try:
                found.update(gaps(start, reference, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
                result = verdict(found)
            except (SystemExit, Missed, httpx.TransportError) as error:
                result = f"FAILED after {len(found)} cases: {' '.join(str(error).split())[-300:]}"
            lines.append(f"{model.stem}, {kernels} kernels: {result}")
        return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the path of llama-server")
    parser.add_argument("names", nargs="*", help="run only the models whose names begin with one of these")
    arguments = parser.parse_args()
    models = generate() + generate(HEAD_ARCHITECTURES, heads=True)
    models = [model for model in models if model.stem.startswith(tuple(arguments.names) or "")]
    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for lines in threads.map(partial(compare, arguments.peer), models):
            print(*lines, sep="\n", flush=True)
            failures += any("DIFFERS" in line or "FAILED" in line for line in lines)
    print(f"{failures} of {len(models)} models differ or fail")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
