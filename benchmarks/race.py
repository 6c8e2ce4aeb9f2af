"""Races two servers over HTTP, on the same file, flags and threads, and prints a Markdown table.

Both stay up for a whole workload, and take turns at going first. A round gives both the same new prompts.
"""

import argparse
import asyncio
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import decision_workloads, schema_workloads
from benchmarks.arguments import model_file, quantized_file, race_parser
from benchmarks.contestant import Contestant
from benchmarks.peer_flags import CANDIDATES
from benchmarks.rounds import play_rounds, ratio
from benchmarks.workloads import WORKLOADS, Result, Workload, user

EVERY_WORKLOAD = [*WORKLOADS, *schema_workloads.WORKLOADS, *decision_workloads.WORKLOADS]


def parse_arguments() -> argparse.Namespace:
    parser = race_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[workload.name for workload in EVERY_WORKLOAD])
    parser.add_argument(
        "--quantize", metavar="TYPE", help="race on the repository's model in this type, such as Q4_K_M"
    )
    parser.add_argument("--tuned", action="store_true", help="also race the peer with the best flags known for it")
    parser.add_argument("--search", action="store_true", help="instead, try candidate flags on the peer alone")
    return parser.parse_args()


async def run_rounds(workload: Workload, servers: list[Contestant], rounds: int) -> tuple[list[list[Result]], int]:
    """Each server's results, and how many rounds were void: a round counts only if it is valid for all of them."""

    async def play(side: int, draw: int) -> Result | None:
        result = await workload.run(servers[side], Random(f"{workload.name} {draw}"))
        return result if result.valid else None

    for server in servers:
        await server.chat([user("Say hello.")], max_tokens=8)
    results, void = await play_rounds(play, len(servers), rounds)
    if not results[0]:
        raise SystemExit(f"this model does not do what the workload is named for: {workload.title}")
    return results, void


def speeds_by_row(workload: Workload, results: list[list[Result]]) -> Iterator[tuple[str, list[list[float]]]]:
    yield workload.title, [[result.speed for result in side] for side in results]
    for title in results[0][0].other_speeds:
        yield title, [[result.other_speeds[title] for result in side] for side in results]


def race_rows(
    workload: Workload, results: list[list[Result]], void: int, servers: list[Contestant]
) -> Iterator[list[str]]:
    details = [
        " / ".join(f"{server.peak_memory() / 1e6:.0f}" for server in servers),
        " / ".join(f"{server.startup_seconds:.1f}" for server in servers),
        f"{len(results[0])} + {void} void",
        " / ".join(side[-1].note for side in results),
    ]
    for title, speeds in speeds_by_row(workload, results):
        tuned = f"{ratio(speeds[0], speeds[2])} `{workload.tuned_flags}`" if len(speeds) > 2 else ""
        medians = " / ".join(f"{median(side):.3g}" for side in speeds) + f" {workload.unit}"
        yield [title, ratio(speeds[0], speeds[1]), tuned, medians, *details]
        details = [""] * len(details)


def search_rows(workload: Workload, results: list[list[Result]]) -> Iterator[list[str]]:
    for title, (plain, *others) in speeds_by_row(workload, results):
        for flags, speeds in zip(CANDIDATES[workload.name], others, strict=True):
            yield [title, f"`{flags}`", ratio(speeds, plain)]


def sides_of(workload: Workload, arguments: argparse.Namespace, folder: str) -> list[tuple[str, str]]:
    """Each server's command, and the flags that it alone gets."""
    if arguments.search:
        return [(arguments.peer, flags) for flags in ("", *CANDIDATES[workload.name])]
    tuned = [(arguments.peer, workload.tuned_flags)] if arguments.tuned and workload.tuned_flags else []
    return [(arguments.ours, workload.own_flags.format(folder=folder)), (arguments.peer, ""), *tuned]


def main() -> None:
    arguments = parse_arguments()
    if arguments.quantize:
        model = quantized_file(arguments.model, arguments.quantize, Path(shlex.split(arguments.peer)[0]))
    else:
        model = model_file(arguments.model)
    columns = ["Workload", "Over the peer", "Over the tuned peer", "Median speed"]
    columns += ["Peak MB", "Start-up seconds", "Rounds", "Last round"]
    if arguments.search:
        columns = ["Workload", "The peer's flags", "Over the peer without them"]
    print(f"{model}, {arguments.threads} threads. Lists are ours / peer / tuned.\n")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for workload in EVERY_WORKLOAD:
        if workload.name not in (arguments.only or [workload.name]):
            continue
        if arguments.search and workload.name not in CANDIDATES:
            continue
        flags = ["-m", str(model), "-t", str(arguments.threads), *workload.flags.split()]
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            servers = [
                stack.enter_context(Contestant(shlex.split(side) + flags + more.split()))
                for side, more in sides_of(workload, arguments, folder)
            ]
            results, void = asyncio.run(run_rounds(workload, servers, arguments.rounds))
            rows = list(
                search_rows(workload, results) if arguments.search else race_rows(workload, results, void, servers)
            )
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
