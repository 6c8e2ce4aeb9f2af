"""The reasons for cache misses, on the fake backend."""

import os
import random

import pytest

from slotwise.slots.cache.history import History
from slotwise.slots.cache.store import Store
from slotwise.slots.request import PUBLIC, CacheMiss, Request, Score
from slotwise.slots.tokens import Media, TokenCache
from tests.fakes import generation

STORY = list(range(10, 90))
FIRST_SEEN = CacheMiss("first_seen")
SCOPE = ("scope", ())


async def miss(running, prompt, **request):
    return (await running.finish(generation(prompt, 1, **request)))[2].cache_miss


async def crowd_out(running, **request):
    for token in range(100, 130):
        await miss(running, [token] * 100, **request)


@pytest.mark.parametrize("rewinds", [True, False])
async def test_a_next_turn_is_no_miss_and_an_edit_diverges(rig, rewinds):
    running = rig(rewinds=rewinds)
    reply, _, usage = await running.finish(generation(STORY, 5, checkpoints=(40, 78)))
    assert usage.cache_miss == FIRST_SEEN
    assert await miss(running, [*STORY, *reply, 7, 7]) is None
    assert await miss(running, STORY) is None
    assert await miss(running, [*STORY[:40], 7, 7]) == CacheMiss("diverged", 40)
    assert await miss(running, [STORY[0], 7, 7]) == FIRST_SEEN
    assert await miss(running, STORY, reuse_cache=False) == CacheMiss("disabled")


@pytest.mark.parametrize("rewinds", [True, False])
async def test_what_was_computed_and_is_gone_was_evicted(rig, rewinds):
    running = rig(rewinds=rewinds)
    await miss(running, STORY)
    await crowd_out(running)
    assert await miss(running, [*STORY, 7]) == CacheMiss("evicted", len(STORY))


async def test_a_prefix_that_comes_back_from_ram_is_no_miss(rig):
    running = rig(store=Store(1 << 30))
    await miss(running, STORY)
    await crowd_out(running)
    assert await miss(running, [*STORY, 7]) is None


@pytest.mark.parametrize("in_ram", [False, True])
async def test_a_state_cannot_return_to_where_it_has_no_checkpoint(rig, in_ram):
    running = rig(store=Store(1 << 30, rewinds=False), rewinds=False)
    await miss(running, STORY)
    if in_ram:
        await crowd_out(running)
    assert await miss(running, [*STORY[:60], 7]) == CacheMiss("not_reusable", 60)


@pytest.mark.parametrize("rewinds", [True, False])
async def test_another_scopes_prompts_count_for_nothing(rig, rewinds):
    running = rig(rewinds=rewinds)
    await running.finish(Request(TokenCache(STORY[:20]), Score(), scope=PUBLIC))
    assert await miss(running, STORY, scope="one") == FIRST_SEEN
    assert await miss(running, [*STORY[:60], 7], scope="while it is cached") == FIRST_SEEN
    await crowd_out(running, scope="one")
    assert await miss(running, STORY, scope="once it is evicted") == FIRST_SEEN


async def test_what_a_request_did_not_keep_was_not_evicted(rig):
    running = rig()
    await miss(running, STORY, keep=30)
    assert await miss(running, STORY) is None


async def test_another_image_diverges_where_it_starts(rig):
    running, misses = rig(), []
    for digest in (b"a", b"b"):
        prompt = TokenCache(STORY[:9])
        prompt.append_media(Media(digest, 6, 2))
        prompt.tokens.extend(STORY[9:20])
        misses.append(await miss(running, prompt))
    assert misses == [FIRST_SEEN, CacheMiss("diverged", 9)]


def test_the_history_finds_the_longest_match():
    rng, history, added = random.Random(0), History(), []
    for _ in range(500):
        tokens = rng.choices([1, 256, 257], k=rng.randint(1, 9))
        longest = max((len(os.path.commonprefix([tokens, other])) for other in added), default=0)  # noqa: RUF071
        assert history.match("key", SCOPE, TokenCache(tokens))[0] == longest
        history.add("key", SCOPE, TokenCache(tokens), len(tokens))
        added.append(tokens)


def test_the_history_is_bounded_at_the_cost_of_the_busiest_key():
    history = History(10_000)
    history.add("quiet", SCOPE, TokenCache(STORY), len(STORY))
    for token in range(1000):
        history.add("busy", SCOPE, TokenCache([token] * 50), 50)
        assert history.size <= 10_000
    assert history.match("quiet", SCOPE, TokenCache(STORY)) == (len(STORY), False)
    assert [history.match("busy", SCOPE, TokenCache([token] * 50))[0] for token in (0, 999)] == [0, 50]
