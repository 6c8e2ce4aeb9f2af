"""Races two servers at embedding many short texts in one request, and prints a Markdown table.

Both stay up, and take turns at going first. A round gives both the same new texts.
"""

import argparse
import asyncio
import shlex
import time
from random import Random
from statistics import median

import numpy as np

from benchmarks.arguments import model_file, race_parser
from benchmarks.contestant import Contestant
from benchmarks.prose import sentence
from benchmarks.rounds import play_rounds, ratio

LEAST_AGREEMENT = 0.999  # cosine between the two servers' vectors


def parse_arguments() -> argparse.Namespace:
    parser = race_parser(__doc__, "sentence-transformers/all-MiniLM-L6-v2", rounds=9, peers=True)
    parser.add_argument("--texts", type=int, default=256)
    return parser.parse_args()


async def run_rounds(servers: list[Contestant], rounds: int, count: int) -> list[list[float]]:
    """Each server's texts per second, round by round, after one round to warm up."""

    async def play(side: int, draw: int) -> tuple[float, np.ndarray]:
        rng = Random(draw)
        body = {"input": [sentence(rng) for _ in range(count)]}
        started = time.perf_counter()
        reply = await servers[side].post("/v1/embeddings", body)
        return count / (time.perf_counter() - started), np.array([item["embedding"] for item in reply["data"]])

    results, _ = await play_rounds(play, 2, rounds + 1)
    for (_, ours), (_, theirs) in zip(*results, strict=True):
        if (agreement := (ours * theirs).sum(axis=1).min()) < LEAST_AGREEMENT:
            raise SystemExit(f"the servers disagree: a cosine of {agreement:.4f}")
    return [[speed for speed, _ in side[1:]] for side in results]


def main() -> None:
    arguments = parse_arguments()
    model = model_file(arguments.model)
    flags = ["-m", str(model), "-t", str(arguments.threads), "--embeddings"]
    print(f"{arguments.texts} texts, {arguments.threads} threads; pairs are ours / the peer's\n")
    print("| Peer | Ratio | Median texts/s | Peak MB |\n|---|---|---|---|")
    for command in arguments.peer:
        with Contestant(shlex.split(arguments.ours) + flags) as ours, Contestant(shlex.split(command) + flags) as peer:
            speeds = asyncio.run(run_rounds([ours, peer], arguments.rounds, arguments.texts))
            cells = [
                f"`{command}`",
                ratio(*speeds),
                " / ".join(f"{median(side):.0f}" for side in speeds),
                " / ".join(f"{server.peak_memory() / 1e6:.0f}" for server in (ours, peer)),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
