"""What the router costs a stream, how soon a model answers after a swap, and the router's memory.

python -m benchmarks.router --peer "$(python scripts/engine.py peer)"
"""

import argparse
import asyncio
import os
import shlex
import tempfile
from pathlib import Path
from random import Random
from statistics import median

import psutil

from benchmarks.arguments import model_file, race_parser
from benchmarks.contestant import Answer, Contestant, Json
from benchmarks.prose import document, question, story_request
from benchmarks.rounds import median_interval, play_rounds, ratio

STREAM_TOKENS = 96
STREAMS, FIRST_TOKENS = 4, 20  # in each round
STEADY = {"model": "a", "temperature": 0, "ignore_eos": True}


def user(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]


def first_token(answer: Answer) -> float:
    return answer.arrivals[0] - answer.started


async def race_direct(servers: list[Contestant], rounds: int) -> None:
    """`servers` are the router, and a server of the same model."""

    async def stream(side: int, number: int) -> float:
        answer = await servers[side].chat(user(story_request(Random(number))), max_tokens=STREAM_TOKENS, **STEADY)
        return (answer.tokens - 1) / (answer.arrivals[-1] - answer.arrivals[0])

    async def start(side: int, _: int) -> float:
        """The prompt is cached, so that little but the way there and back is timed."""
        return first_token(await servers[side].chat(user("Hello"), max_tokens=1, **STEADY))

    await play_rounds(start, 2, 3)
    await asyncio.sleep(4)  # the router now starts its next child
    (routed, direct), _ = await play_rounds(stream, 2, STREAMS * rounds)
    print(f"Stream, over a direct one: {ratio(routed, direct)}; {median(routed):.1f} / {median(direct):.1f} tokens/s")
    (routed, direct), _ = await play_rounds(start, 2, FIRST_TOKENS * rounds)
    added = [1000 * (one - other) for one, other in zip(routed, direct, strict=True)]
    low, high = median_interval(added)
    print(f"Added to the first token: {median(added):.2f} ms ({low:.2f}-{high:.2f}), to {1000 * median(direct):.1f} ms")


async def race_swaps(servers: list[Contestant], options: argparse.Namespace) -> None:
    """`servers` are our router and the peer's. Each has room for one model."""
    system = {"role": "system", "content": document(Random(0), options.prompt_tokens)}

    async def ask(side: int, number: int) -> Answer:
        return await servers[side].chat([system, *user(question(Random(number)))], max_tokens=1, **STEADY)

    for side in range(2):
        await ask(side, -1)
    for title, pause, rounds in (
        (f"{options.pause:g} s after the last", options.pause, options.rounds),
        ("straight after the last", 0, min(3, options.rounds)),
    ):

        async def swap(side: int, number: int, pause: float = pause) -> Answer:
            await servers[side].chat(user("Hello"), model="b", max_tokens=1)
            await asyncio.sleep(pause)
            answer = await ask(side, number)
            await asyncio.sleep(options.pause * servers[side].is_slotwise)  # or its next child would slow the peer
            return answer

        (ours, peers), _ = await play_rounds(swap, 2, rounds)
        our_waits, peer_waits = list(map(first_token, ours)), list(map(first_token, peers))
        print(
            f"First token after a swap, {title}: {ratio(peer_waits, our_waits)} sooner than the peer's; "
            f"{median(our_waits):.2f} / {median(peer_waits):.2f} s, with {ours[-1].cached} / {peers[-1].cached} "
            f"of {ours[-1].usage['prompt_tokens']} tokens cached"
        )


def report_memory(router: Contestant) -> None:
    process = psutil.Process(router.process.pid)
    spare = min(child.memory_info().rss for child in process.children())
    print(
        f"The router: {router.peak_memory() / 1e6:.0f} MB resident at its peak, of which "
        f"{process.memory_full_info().uss / 1e6:.0f} MB are its own; the child started ahead: {spare / 1e6:.0f} MB"
    )


def main() -> None:
    parser = race_parser(__doc__)
    parser.add_argument("--prompt-tokens", type=int, default=2000, help="of the system prompt")
    parser.add_argument("--pause", type=float, default=3, help="seconds between one model's reply and the swap")
    options = parser.parse_args()
    model = model_file(options.model)
    print(f"{model}, {options.threads} threads. Pairs are the router / the other.\n")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_HUB_CACHE"] = os.environ["SLOTWISE_CACHE"] = folder  # or the routers would list downloads too
        for name in "ab":
            Path(folder, f"{name}.gguf").symlink_to(model)
        flags = ["-t", str(options.threads), "-c", "4096"]
        routing = ["--models-dir", folder, "--models-max", "1", *flags]
        ours, peer = shlex.split(options.ours), shlex.split(options.peer)
        # Drafts make a stream's speed depend on what each server has measured of its own steps.
        with Contestant([*ours, *routing, "--spec-type", "none"]) as router:
            with Contestant([*ours, "-m", str(model), *flags, "--spec-type", "none"]) as direct:
                asyncio.run(race_direct([router, direct], options.rounds))
            with Contestant([*peer, *routing]) as peers_router:
                asyncio.run(race_swaps([router, peers_router], options))
            report_memory(router)


if __name__ == "__main__":
    main()
