"""What the servers are raced on. Each workload returns a speed, so that more is better."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from random import Random

from benchmarks import prose
from benchmarks.contestant import Answer, Contestant, Json

EIGHT_SLOTS = "-np 8 -c 16384"


@dataclass(frozen=True)
class Result:
    speed: float
    note: str  # shows that the workload did what its name says


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    run: Callable[[Contestant, Random], Awaitable[Result]]
    flags: str = ""
    unit: str = "tokens/s"


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def system(text: str) -> Json:
    return {"role": "system", "content": text}


def throughput(answers: list[Answer]) -> Result:
    """Tokens generated over the time from the first request until now."""
    seconds = time.perf_counter() - min(answer.started for answer in answers)
    generated = sum(answer.tokens for answer in answers)
    prompts = sum(answer.usage["prompt_tokens"] for answer in answers)
    return Result(generated / seconds, f"{prompts} in, {sum(a.cached for a in answers)} cached, {generated} out")


async def together(requests: Iterable[Awaitable[Answer]]) -> Result:
    return throughput(await asyncio.gather(*requests))


def streams(clients: int, tokens: int) -> Callable[[Contestant, Random], Awaitable[Result]]:
    def run(server: Contestant, rng: Random) -> Awaitable[Result]:
        return together(
            server.chat([user(prose.story_request(rng))], max_tokens=tokens, ignore_eos=True, seed=rng.getrandbits(30))
            for _ in range(clients)
        )

    return run


async def burst(server: Contestant, rng: Random) -> Result:
    shared = system(prose.document(rng, 1000))
    return await together(
        server.chat([shared, user(prose.question(rng))], max_tokens=16, ignore_eos=True) for _ in range(8)
    )


async def conversations(server: Contestant, rng: Random) -> Result:
    prompts = [system(prose.document(rng, 400)) for _ in range(2)]
    answers: list[Answer] = []

    async def converse(messages: list[Json], questions: list[str], seed: int) -> None:
        for question in questions:
            messages.append(user(question))
            answer = await server.chat(messages, max_tokens=32, ignore_eos=True, seed=seed)
            messages.append({"role": "assistant", "content": answer.text})
            answers.append(answer)

    await asyncio.gather(
        *(converse([prompts[i % 2]], [prose.question(rng) for _ in range(3)], rng.getrandbits(30)) for i in range(12))
    )
    return throughput(answers)


WORKLOADS = [
    Workload("one", "One streaming client", streams(1, 192)),
    Workload("eight", "Eight streaming clients, unrelated prompts", streams(8, 96), EIGHT_SLOTS),
    Workload("burst", "Eight clients behind one cold 1,000-token system prompt", burst, EIGHT_SLOTS),
    Workload("conversations", "Twelve three-turn conversations on 4 slots", conversations, "-np 4 -c 8192"),
]
