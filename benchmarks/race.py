"""Races two servers over HTTP, on the same file, flags and threads, and prints a Markdown table.

Both stay up for a whole workload, and take turns at going first. A round gives both the same new prompts.
"""

import argparse
import asyncio
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from random import Random
from statistics import median

from benchmarks import decision_workloads, schema_workloads
from benchmarks.arguments import model_file, race_parser
from benchmarks.contestant import Contestant
from benchmarks.workloads import WORKLOADS, Result, Workload, user

EVERY_WORKLOAD = [*WORKLOADS, *schema_workloads.WORKLOADS, *decision_workloads.WORKLOADS]


def parse_arguments() -> argparse.Namespace:
    parser = race_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[workload.name for workload in EVERY_WORKLOAD])
    parser.add_argument("--tuned", action="store_true", help="also race the peer with the best flags known for it")
    return parser.parse_args()


async def run_rounds(workload: Workload, servers: list[Contestant], rounds: int) -> list[list[Result]]:
    results: list[list[Result]] = [[] for _ in servers]
    for server in servers:
        await server.chat([user("Say hello.")], max_tokens=8)
    for number in range(rounds):
        for side in sorted(range(len(servers)), reverse=number % 2 == 0):
            results[side].append(await workload.run(servers[side], Random(f"{workload.name} {number}")))
    return results


def ratio(ours: list[float], theirs: list[float]) -> str:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def rows(workload: Workload, results: list[list[Result]], memory: list[int]) -> Iterator[list[str]]:
    for other in [None, *results[0][0].other_speeds]:
        speeds = [[r.other_speeds[other] if other else r.speed for r in side] for side in results]
        tuned = f"{ratio(speeds[0], speeds[2])} `{workload.tuned_flags}`" if len(speeds) > 2 else ""
        details = [
            " / ".join(f"{median(side):.3g}" for side in speeds) + f" {workload.unit}",
            "" if other else " / ".join(f"{size / 1e6:.0f}" for size in memory),
            "" if other else " / ".join(side[-1].note for side in results),
        ]
        yield [other or workload.title, ratio(speeds[0], speeds[1]), tuned, *details]


def main() -> None:
    arguments = parse_arguments()
    model = model_file(arguments.model)
    print(
        f"{arguments.model}, {arguments.threads} threads, {arguments.rounds} rounds. Lists are ours / peer / tuned.\n"
    )
    print(
        "| Workload | Over the peer | Over the tuned peer | Median speed | Peak MB | Last round |\n" + "|---" * 6 + "|"
    )
    for workload in EVERY_WORKLOAD:
        if arguments.only and workload.name not in arguments.only:
            continue
        flags = ["-m", str(model), "-t", str(arguments.threads), *workload.flags.split()]
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            sides = [(arguments.ours, workload.own_flags.format(folder=folder)), (arguments.peer, "")]
            sides += [(arguments.peer, workload.tuned_flags)] if arguments.tuned and workload.tuned_flags else []
            servers = [
                stack.enter_context(Contestant(shlex.split(side) + flags + more.split())) for side, more in sides
            ]
            results = asyncio.run(run_rounds(workload, servers, arguments.rounds))
            for row in rows(workload, results, [server.peak_memory() for server in servers]):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
