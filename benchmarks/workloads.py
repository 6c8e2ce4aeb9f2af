"""What the servers are raced on. Each workload returns a speed, so that more is better."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from random import Random

from benchmarks import prose
from benchmarks.contestant import Answer, Contestant, Json
from benchmarks.peer_flags import LEAN, SHORT_NGRAMS

EIGHT_SLOTS = "-np 8 -c 16384"
STORY_OPENING = {"role": "assistant", "content": "Once upon a time, in a small village,"}  # or it copies the prefix
_LOOPING = 0.25  # a share of copied text that free text does not reach
_COPYING = 0.9
_WITH_PROMPT = "The same, with its prompt's time"


@dataclass(frozen=True)
class Result:
    speed: float
    note: str  # shows that the workload did what its name says
    other_speeds: dict[str, float] = field(default_factory=dict)  # each gets a row of its own
    valid: bool = True  # False if it did not, as when the model fell into a loop


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    run: Callable[[Contestant, Random], Awaitable[Result]]
    flags: str = ""
    unit: str = "tokens/s"
    tuned_flags: str = ""  # the best that we found for llama-server on this workload
    own_flags: str = ""  # for slotwise alone; {folder} is a new folder


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def system(text: str) -> Json:
    return {"role": "system", "content": text}


def throughput(answers: list[Answer]) -> Result:
    """Tokens generated over the time from the first request until now."""
    seconds = time.perf_counter() - min(answer.started for answer in answers)
    generated = sum(answer.tokens for answer in answers)
    prompts = sum(answer.usage.get("prompt_tokens", 0) for answer in answers)
    cached = sum(answer.cached for answer in answers)
    drafted = sum(answer.timings.get("draft_n_accepted", 0) for answer in answers)
    return Result(generated / seconds, f"{prompts} in, {cached} cached, {generated} out, {drafted} from drafts")


async def together(requests: Iterable[Awaitable[Answer]]) -> Result:
    return throughput(await asyncio.gather(*requests))


def streams(clients: int, tokens: int) -> Callable[[Contestant, Random], Awaitable[Result]]:
    def story(server: Contestant, rng: Random) -> Awaitable[Answer]:
        messages = [user(prose.story_request(rng))]
        return server.chat(messages, max_tokens=tokens, ignore_eos=True, seed=rng.getrandbits(30))

    async def run(server: Contestant, rng: Random) -> Result:
        answers = await asyncio.gather(*(story(server, rng) for _ in range(clients)))
        result = throughput(answers)
        return replace(result, valid=all(copied_share(answer.text, "") < _LOOPING for answer in answers))

    return run


async def cold_prompt(server: Contestant, rng: Random) -> Result:
    answer = await server.chat([user(prose.document(rng, 1000))], max_tokens=1)
    seconds, tokens = time.perf_counter() - answer.started, answer.usage["prompt_tokens"]
    return Result(tokens / seconds, f"{tokens} in, {answer.cached} cached")


def behind_prefix(clients: int, prefix_tokens: int, tokens: int) -> Callable[[Contestant, Random], Awaitable[Result]]:
    """Streams that follow a long system prompt, which the server has already read."""
    prefix = prose.document(Random(prefix_tokens), prefix_tokens)

    def stories(server: Contestant, rng: Random, tokens: int) -> Awaitable[list[Answer]]:
        chats = [[system(prefix), user(prose.story_request(rng)), STORY_OPENING] for _ in range(clients)]
        return asyncio.gather(
            *(server.chat(chat, max_tokens=tokens, ignore_eos=True, seed=rng.getrandbits(30)) for chat in chats)
        )

    async def run(server: Contestant, rng: Random) -> Result:
        await stories(server, rng, 2)
        answers = await stories(server, rng, tokens)
        result = throughput(answers)
        if clients == 1:
            result = replace(result, speed=generation_speed(answers[0], prefix, copies=False).speed)
        cached = all(answer.cached >= 0.95 * prefix_tokens for answer in answers)
        copied = sum(copied_share(answer.text, prefix) for answer in answers) / clients
        return replace(result, valid=cached and copied < _LOOPING)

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


def copied_share(text: str, source: str) -> float:
    """How much of the text lies in runs of eight words from the source, or from earlier in the text."""
    words, seen = text.split(), " ".join(source.split())
    copied = set()
    for start in range(len(words) - 7):
        if " ".join(words[start : start + 8]) in f"{seen} {' '.join(words[: start + 7])}":
            copied |= set(range(start, start + 8))
    return len(copied) / max(1, len(words))


def generation_speed(answer: Answer, source: str, copies: bool) -> Result:
    """From the first token on: the prompt costs both servers the same, and would hide the difference."""
    speed = (answer.tokens - 1) / (answer.arrivals[-1] - answer.arrivals[0])
    copied = copied_share(answer.text, source)
    note = f"{answer.tokens} out, {copied:.0%} copied, {answer.timings.get('draft_n', 0)} drafted"
    whole = answer.tokens / (answer.arrivals[-1] - answer.started)
    valid = copied >= _COPYING if copies else copied < _LOOPING
    return Result(speed, note, {_WITH_PROMPT: whole}, valid)


async def code_edit(server: Contestant, rng: Random) -> Result:
    code = prose.module(rng)
    old_name = code.split()[1].partition("(")[0]
    request = f"```python\n{code}```\nRename `{old_name}` to `summarize`. Reply with the whole file."
    opening = {"role": "assistant", "content": "```python\ndef summarize("}
    return generation_speed(
        await server.chat([user(request), opening], max_tokens=200, temperature=0, stop="```"), code, copies=True
    )


async def first_code_edit(server: Contestant, rng: Random) -> Result:
    server.restart()
    result = await code_edit(server, rng)
    return replace(result, speed=result.other_speeds[_WITH_PROMPT], other_speeds={})


async def imitation(server: Contestant, rng: Random) -> Result:
    text = prose.document(rng, 150)
    messages = [user(f"{text}\nWrite twenty new sentences like these."), {"role": "assistant", "content": "The cook"}]
    answer = await server.chat(messages, max_tokens=160, ignore_eos=True, temperature=1.0, seed=rng.getrandbits(30))
    return generation_speed(answer, text, copies=False)


async def interruption(server: Contestant, rng: Random) -> Result:
    stream = Answer(time.perf_counter())
    streaming = asyncio.create_task(server.chat([user(prose.story_request(rng))], stream, ignore_eos=True))
    while len(stream.arrivals) < 8:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    newcomer = await server.chat([user(prose.document(rng, 2000))], max_tokens=1)
    seconds = time.perf_counter() - newcomer.started
    await asyncio.sleep(0.2)
    streaming.cancel()
    pause = max(later - earlier for earlier, later in pairwise(stream.arrivals))
    note = f"paused {pause:.2f} s; {newcomer.usage['prompt_tokens']} tokens took {seconds:.1f} s"
    return Result(1 / pause, note, {"The speed of that prompt": 1 / seconds})


async def restart(server: Contestant, rng: Random) -> Result:
    shared = system(prose.document(rng, 2000))
    if server.is_slotwise:  # llama-server would keep nothing of it
        await server.chat([shared, user(prose.question(rng))], max_tokens=1)
    server.restart()
    answer = await server.chat([shared, user(prose.story_request(Random(0)))], max_tokens=1)
    seconds = time.perf_counter() - answer.started
    return Result(1 / seconds, f"{seconds:.2f} s, {answer.cached} of {answer.usage['prompt_tokens']} cached")


WORKLOADS = [
    Workload("prompt", "A cold prompt of 1,000 tokens", cold_prompt, tuned_flags="-np 1 -ub 128 -lm none --no-repack"),
    Workload("one", "One stream of free text", streams(1, 192), tuned_flags=f"-np 1 {LEAN}"),
    Workload("two", "Two streams, unrelated prompts", streams(2, 96), tuned_flags=f"-np 2 {LEAN}"),
    Workload("eight", "Eight streams, unrelated prompts", streams(8, 64), EIGHT_SLOTS, tuned_flags="-lm none"),
    Workload("deep", "One stream, 4,000 tokens in", behind_prefix(1, 4000, 96), "-np 1"),
    Workload(
        "prefix",
        "Eight streams behind one cached 2,000-token prefix",
        behind_prefix(8, 2000, 64),
        "-np 8 -c 20480",
        tuned_flags="-kvu",
    ),
    Workload("burst", "Eight clients behind a cold 1,000-token system prompt", burst, EIGHT_SLOTS, tuned_flags="-np 1"),
    Workload("conversations", "Twelve three-turn conversations on 4 slots", conversations, "-np 4 -c 8192"),
    Workload("copy", "A code edit that copies its input", code_edit, tuned_flags=SHORT_NGRAMS),
    Workload("first-copy", "That edit and its prompt, on a fresh server", first_code_edit, tuned_flags=SHORT_NGRAMS),
    Workload("resemble", "Output that resembles its input", imitation, tuned_flags=LEAN),
    Workload("pause", "Longest pause while a 2,000-token prompt arrives", interruption, unit="/s", tuned_flags="-b 64"),
    Workload(
        "restart",
        "First token after a restart, 2,000-token system prompt",
        restart,
        unit="/s",
        tuned_flags="-ub 128",
        own_flags="--cache-dir {folder}",
    ),
]
