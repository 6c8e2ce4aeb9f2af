"""Races two servers over HTTP, on the same file, flags and threads, and prints a Markdown table.

Both stay up for a whole workload, and take turns at going first. A round gives both the same new prompts.
"""

import argparse
import asyncio
import shlex
import sys
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.contestant import Contestant
from benchmarks.workloads import WORKLOADS, Result, Workload, user
from slotwise.server.machine import usable_cores
from slotwise.server.models.locate import ModelSource, locate


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the other server's command, with any flags of its own")
    parser.add_argument("--ours", default=str(Path(sys.executable).with_name("slotwise")), help="likewise")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a path or a repository")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[workload.name for workload in WORKLOADS])
    return parser.parse_args()


async def run_rounds(workload: Workload, servers: list[Contestant], rounds: int) -> list[list[Result]]:
    results: list[list[Result]] = [[], []]
    for server in servers:
        await server.chat([user("Say hello.")], max_tokens=8)
    for number in range(rounds):
        for side in (0, 1) if number % 2 else (1, 0):
            results[side].append(await workload.run(servers[side], Random(f"{workload.name} {number}")))
    return results


def row(workload: Workload, ours: list[Result], peer: list[Result], memory: list[int]) -> str:
    ratios = [a.speed / b.speed for a, b in zip(ours, peer, strict=True)]
    cells = [
        workload.title,
        f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})",
        " / ".join(f"{median(result.speed for result in side):.3g}" for side in (ours, peer)) + f" {workload.unit}",
        " / ".join(f"{size / 1e6:.0f}" for size in memory),
        f"{ours[-1].note} / {peer[-1].note}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    arguments = parse_arguments()
    is_path = Path(arguments.model).exists()
    model = locate(ModelSource(path=arguments.model) if is_path else ModelSource(repo=arguments.model)).path
    print(f"{model.name}, {arguments.threads} threads, {arguments.rounds} rounds; pairs are ours / the peer's\n")
    print("| Workload | Median ratio (range) | Median speed | Peak MB | Last round |\n|---|---|---|---|---|")
    for workload in WORKLOADS:
        if arguments.only and workload.name not in arguments.only:
            continue
        flags = ["-m", str(model), "-t", str(arguments.threads), *workload.flags.split()]
        commands = [shlex.split(command) + flags for command in (arguments.ours, arguments.peer)]
        with Contestant(commands[0]) as ours, Contestant(commands[1]) as peer:
            results = asyncio.run(run_rounds(workload, [ours, peer], arguments.rounds))
            print(row(workload, *results, [ours.peak_memory(), peer.peak_memory()]), flush=True)


if __name__ == "__main__":
    main()
