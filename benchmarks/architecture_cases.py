"""The ways that a prompt can reach the model, each compared with the same tokens computed cold by a reference."""

import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import httpx

Json = dict[str, Any]
Start = Callable[..., AbstractContextManager[httpx.Client]]  # a server with these further flags

POOL = 768
FLAGS = ["-t", "1", "-c", str(POOL), "-ub", "128", "--context-shift", "--chat-template", "chatml"]
_FORCED = ord("x")  # every reply is this token over and over, so the reference can compute it as a prompt
_SAMPLING = {"temperature": 0, "logit_bias": {str(_FORCED): 100}}
_TOP = 20


class Missed(Exception):
    """A case did not take the path that it is there to check."""


def text(seed: int, length: int) -> list[int]:
    return random.Random(seed).choices(range(ord("a"), _FORCED), k=length)


def _post(server: httpx.Client, path: str, **body: Any) -> Any:
    response = server.post(path, json=body | _SAMPLING)
    if not response.is_success:
        raise Missed(f"{path} gave {response.status_code}: {response.text[:200]}")
    return response.json()


def complete(server: httpx.Client, prompt: list[int], tokens: int = 1, **fields: Any) -> Any:
    return _post(server, "/completion", prompt=prompt, n_predict=tokens, n_probs=_TOP, **fields)


def chat(server: httpx.Client) -> Json:
    messages = [{"role": "user", "content": bytes(text(0, 60)).decode()}]
    reply = _post(server, "/v1/chat/completions", messages=messages, max_tokens=3, logprobs=True, top_logprobs=_TOP)
    return {"completion_probabilities": reply["choices"][0]["logprobs"]["content"]}


def gap(one: Json, other: Json) -> float:
    """The largest difference between the likeliest tokens' logprobs, at the end of two replies."""
    ours, theirs = (
        {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][-1]["top_logprobs"]}
        for reply in (one, other)
    )
    # A token that is missing from the reference's list is at most as likely as the last one there.
    least = min(theirs.values())
    return float(max(abs(value - theirs.get(id, min(value, least))) for id, value in ours.items()))


def _require(condition: object, what: str) -> None:
    if not condition:
        raise Missed(what)


def gaps(start: Start, reference: httpx.Client, folder: Path, shifts: bool = True) -> Iterator[tuple[str, float]]:
    """Each case's name and gap. The last, "wrong prefix", must be large, or the others prove nothing."""

    def cold(prompt: list[int], tokens: int = 1) -> Any:
        return complete(reference, prompt + [_FORCED] * (tokens - 1), cache_prompt=False)

    def warm(prompt: list[int], least: int) -> float:
        reply = complete(server, prompt)
        _require(reply["timings"]["cache_n"] >= least, f"{reply['timings']['cache_n']} of {least} tokens were reused")
        return gap(reply, cold(prompt))

    def together(prompts: list[list[int]], tokens: int) -> float:
        with ThreadPoolExecutor(len(prompts)) as threads:
            replies = list(threads.map(lambda prompt: complete(server, prompt, tokens), prompts))
        return max(gap(reply, cold(prompt, tokens)) for reply, prompt in zip(replies, prompts, strict=True))

    def metric(name: str) -> float:
        return float(server.get("/metrics").text.partition(f"\n{name} ")[2].split()[0])

    first = text(1, 100)
    second = [*first, *[_FORCED] * 5, *text(2, 20)]
    flags = ["--cache-dir", str(folder), "--spec-draft-n-max", "3", "--metrics"]
    with start(*flags) as server:
        yield "chat", gap(chat(server), chat(reference))
        yield "cold", gap(complete(server, first, 5), cold(first, 5))
        yield "follow-up", warm(second, len(first))
        yield "fork", warm(first[:-2] + text(3, 9), len(first) - 4)
        yield "batch", together([text(4, 70) + text(seed, seed) for seed in range(5, 11)], 6)
        misleading = text(11, 50) + [*b"xxxy"] * 4
        yield "drafts", gap(complete(server, misleading, 12), cold(misleading, 12))
        yield "preemption", together([text(seed, 120) for seed in range(12, 16)], 120)
        _require(metric("slotwise_preemptions_total"), "no request was preempted")
        yield "RAM", warm(second + text(16, 3), len(second))
        _require(metric('slotwise_cache_hit_tokens_total{tier="ram"}'), "no prefix came from RAM")
        if shifts:
            long, shift = text(17, POOL - 4), {"n_keep": 10, "n_discard": 700}
            reply = complete(server, long, 8, **shift)
            # A model either moves its KV cells, as llama-server does, or computes what is left again.
            options = [cold(long[:10] + long[710:], 8), complete(reference, long, 8, cache_prompt=False, **shift)]
            yield "shift", min(gap(reply, option) for option in options)
    with start(*flags) as server:
        yield "disk", warm(second + text(18, 3), len(second))
        yield "wrong prefix", gap(complete(server, text(19, len(first)) + second[len(first) :]), cold(second))
