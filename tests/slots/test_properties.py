"""Under random traffic, every request gets exactly what it would get alone on a cold engine."""

import asyncio
import random
from dataclasses import replace
from itertools import combinations

import pytest

from slotwise.slots.cache.disk import Disk
from slotwise.slots.cache.store import Store
from slotwise.slots.client import Client, serving
from slotwise.slots.errors import Unservable
from slotwise.slots.policy import Drafting, Policy
from slotwise.slots.request import ContextShift, LogprobQuery, Output, Prefilled, Request, Score
from slotwise.slots.tokens import Media, TokenCache
from tests import fakes

IMAGES = [Media(b"A", 6, 2), Media(b"B", 6, 2), Media(b"C", 4, 4), Media(b"D", 9, 3)]


def permitted_shifts(tokens, shift, window):
    """Every result that the manual allows: one run cut from the middle, with no image split and the last token kept."""
    inside_images = {at + offset for at, media in tokens.media.items() for offset in range(1, media.cells)}
    edges = [at for at in range(len(tokens)) if at not in inside_images]
    slack = max((media.cells for media in tokens.media.values()), default=0)  # an image stays or goes whole
    kept = min(shift.keep, window - 4)
    for start, end in combinations(edges, 2):
        removed, following = end - start, len(tokens) - start
        if not kept - slack <= start <= kept:
            continue
        if shift.discard:
            right_size = 0 <= removed - shift.discard <= slack or following - 2 <= removed < shift.discard
        else:
            right_size = following / 2 - 1 <= removed <= following / 2 + slack
        if right_size:
            shifted = tokens.slice(0, start)
            shifted.extend(tokens.slice(end, len(tokens)))
            yield shifted


def alone(request, window, seed):
    """The reference: no cache, no batches, no slots. It takes from the real run only which permitted shift was made."""
    tokens, goal, reply = request.prompt.copy(), request.goal, []
    query_results = [fakes.fingerprint(fakes.layout(tokens)[: query.index + 1]) for query in request.queries]
    sampler = request.generates and fakes.FakeSampler(seed, goal.opening)
    while sampler and len(reply) < goal.max_tokens:
        if len(tokens) >= window:
            if not goal.shift:
                break
            seen = goal.sampler.seen[len(sampler.seen)]
            shifts = permitted_shifts(tokens, goal.shift, window)
            tokens = next((one for one in shifts if fakes.fingerprint(fakes.layout(one)) == seen), None)
            assert tokens is not None, "the model saw a context that no permitted shift gives"
        picked = [sample.token for sample in sampler.sample([fakes.fingerprint(fakes.layout(tokens))])]
        reply += picked
        tokens.tokens.extend(picked)
    return reply[: goal.max_tokens] if sampler else reply, query_results


def random_prompt(rng, earlier, window):
    prompt = TokenCache()
    if earlier and rng.random() < 0.8:
        base = rng.choice(earlier)
        prompt = base.slice(0, base.floor(rng.choice([len(base), rng.randint(0, len(base))])))
    for _ in range(rng.randint(0, 3)):
        if rng.random() < 0.25:
            prompt.append_media(rng.choice(IMAGES))
        prompt.tokens.extend(rng.choices(range(3), k=rng.randint(1, 14)))
    prompt = prompt.slice(0, prompt.floor(min(len(prompt), window - 2)))
    prompt.tokens.append(rng.randrange(3))
    return prompt


def random_request(rng, prompt, window):
    text = [index for index, token in enumerate(prompt.tokens) if token >= 0]
    queries = [LogprobQuery(index, (0,)) for index in sorted(rng.sample(text, min(len(text), rng.randint(1, 12))))]
    if rng.random() < 0.2:
        request = Request(prompt, Score(), queries)
    else:
        shift = ContextShift(rng.randint(0, 70), rng.choice([0, 0, 3, 100])) if rng.random() < 0.6 else None
        opening = tuple(rng.choices(range(3), k=min(rng.choice([0, 0, 1, 6]), window - len(prompt))))
        request = fakes.generation(prompt, rng.choice([0, 1, 5, 20, 70]), rng.randrange(99), shift, opening)
        request = replace(request, queries=queries if rng.random() < 0.2 else ())
    return replace(
        request,
        scope=rng.choice("aaab"),
        checkpoints=(end := prompt.floor(len(prompt) - 1), prompt.floor(end // 2)),
        history=range(rng.choice([0, end])),
        reuse_cache=rng.random() < 0.9,
        priority=rng.choice([0, 0, 0, -1, 1]),
        adapters=rng.choice([(), (), (), (1.0,)]),
        slot=rng.choice([None, None, None, 0]) if request.generates else None,
    )


def outcome(events, index):
    events = [event for event in events if event.index == index]
    reply = [sample.token for event in events if isinstance(event, Output) for sample in event.samples]
    return reply, [r.values[0] for event in events if isinstance(event, Prefilled) for r in event.query_results]


@pytest.mark.parametrize("seed", range(120))
async def test_random_traffic(rig, seed, monkeypatch, tmp_path):
    rng = random.Random(seed)
    monkeypatch.setattr("slotwise.slots.submission.BACKLOG", 8)
    monkeypatch.setattr("slotwise.slots.planner.HEADROOM", rng.choice([0, 4, 32]))
    monkeypatch.setattr("slotwise.slots.cache.pool.EVICTION_BLOCK", rng.choice([1, 32]))
    monkeypatch.setattr("slotwise.slots.slot.RESERVED_AHEAD", (1, 5, 128)[seed % 3])
    window, rewinds = rng.choice([32, 64]), rng.random() < 0.75
    monkeypatch.setattr("slotwise.slots.cache.store.SHORTEST", 4)
    monkeypatch.setattr("slotwise.slots.planner.SHORTEST", 4)
    monkeypatch.setattr("slotwise.slots.batcher.STRIDE", rng.choice([0, 0.07]))
    monkeypatch.setattr("slotwise.slots.batcher._LEAST_CHUNK", rng.choice([4, 32]))
    drafting = Drafting(rng.random() < 0.8, rng.random() < 0.2, rng.choice([None, 2, 9]))
    disk = Disk(tmp_path, 50_000, "00ff") if rng.random() < 0.25 else None
    server = rig(
        Policy(drafting, rng.choice([None, 0.012]), rng.random() < 0.9, rng.random() < 0.05),
        Store(rng.choice([0, 8_000, 1e9]), disk, rewinds),
        window=window,
        cells=int(window * rng.choice([1, 1.5, 2, 6])),
        slots=rng.randint(1, 5),
        sequences=rng.choice([8, 10, 24]),
        batch=rng.choice([3, 16, 64]),
        rewinds=rewinds,
        can_shift=rewinds and rng.random() < 0.8,
        rollback=0 if rewinds else rng.choice([0, 2, 16]),
        spans=256 if rewinds else rng.choice([256, 1, 3]),
    )
    prompts = []

    async def client(owner):
        for _ in range(3):
            await server.ticks(rng.choice([0, 0, 10, 80]))
            count = rng.choice([1, 1, 1, 1, 4])
            requests = [random_request(rng, random_prompt(rng, prompts, window), window) for _ in range(count)]
            prompts.extend(request.prompt for request in requests)
            seeds = [request.generates and request.goal.sampler.state for request in requests]
            with serving(Client(owner)), server.scheduler.submit(requests) as stream:
                await server.ticks(rng.choice([0, 0, rng.randint(1, 120)]))  # a slow reader
                if rng.random() < 0.15:
                    continue  # or one that leaves
                events = [event async for batch in stream for event in batch]
            for index, request in enumerate(requests):
                assert outcome(events, index) == alone(request, window, seeds[index])
                prompts.append(request.prompt.copy())
                prompts[-1].tokens.extend(outcome(events, index)[0])

    async def overflow():
        for _ in range(rng.choice([0, 0, 3])):
            await server.ticks(rng.randint(0, 200))
            with pytest.raises(Unservable, match="overflow"):
                prompt = random_prompt(rng, prompts, window)
                await server.finish(fakes.generation(prompt, 5, adapters=fakes.OVERFLOWING))

    await asyncio.gather(overflow(), *(client(rng.choice("kkl")) for _ in range(6)))
    await server.ticks(20)
    assert (server.scheduler._slots, server.scheduler.queued) == ([], 0)
    assert server.scheduler._pool.ledger.pinned == 0
