import asyncio

import pytest

from slotwise.slots.errors import PromptTooLong
from slotwise.slots.request import ContextShift, LogprobQuery, Request, Score
from slotwise.slots.step import Shift, StepError, Truncate, Unshare
from slotwise.slots.tokens import Media, TokenCache
from tests.fakes import generation

SYSTEM = [1, 2, 3] * 20


def operations(server, kind):
    return [operation for plan in server.backend.plans for operation in plan.operations if isinstance(operation, kind)]


@pytest.mark.parametrize("rewinds", [True, False])
async def test_a_burst_computes_its_common_prefix_once(rig, rewinds):
    server = rig(rewinds=rewinds)
    results = await asyncio.gather(*(server.finish(generation([*SYSTEM, 10 + i, 5], 1)) for i in range(8)))
    assert [usage.cached_tokens for *_, usage in results] == [0] + [60] * 7
    assert server.backend.computed == 60 + 8 * 2


async def test_a_prefix_is_taken_from_a_busy_sequence(rig):
    server = rig()
    with server.scheduler.submit([generation(SYSTEM, 60)]) as first:
        await anext(first)
        *_, usage = await server.finish(generation([*SYSTEM[:40], 9], 1))
        assert (usage.cached_tokens, len(server.scheduler._slots)) == (40, 1)


async def test_a_follower_takes_over_when_its_leader_leaves(rig):
    server = rig(batch=8)
    leader = server.scheduler.submit([generation([*SYSTEM, 7], 5)])
    follower = asyncio.create_task(server.finish(generation([*SYSTEM, 8], 1)))
    await server.ticks(6)
    leader.close()
    *_, usage = await follower
    assert 0 < usage.cached_tokens < 60
    assert server.backend.computed == 61


async def test_more_conversations_than_slots_stay_cached(rig):
    server = rig(slots=1)
    replies = [(await server.finish(generation([i] * 10, 5)))[0] for i in range(12)]
    for i, reply in enumerate(replies):
        *_, usage = await server.finish(generation([i] * 10 + reply + [0], 1))
        assert usage.cached_tokens == 14


async def test_eviction_takes_the_tail_of_the_least_recently_used(rig):
    server = rig(cells=128)
    for first in (1, 2, 1, 3):
        await server.finish(generation([first] * 50, 1))
    assert [(s.cache.tokens[0], len(s.cache)) for s in server.scheduler._pool.idle.values()] == [
        (2, 18),
        (1, 50),
        (3, 50),
    ]


async def test_scopes_share_nothing(rig):
    server = rig()
    results = await asyncio.gather(*(server.finish(generation(SYSTEM, 1, scope=scope)) for scope in "aba"))
    assert [usage.cached_tokens for *_, usage in results] == [0, 0, 59]


async def test_a_shift_removes_the_middle(rig):
    server = rig(window=11)
    seen = []
    server.backend.before_compute = lambda plan: seen.append(server.backend.visible(0))
    await server.finish(generation(range(10), 2, shift=ContextShift(keep=2, discard=3)))
    assert seen[1] == list(zip([0, 1, 5, 6, 7, 8, 9], range(7), strict=True))


async def test_a_shift_copies_shared_cells_and_leaves_their_owner_whole(rig):
    server = rig(window=64)
    await server.finish(generation(SYSTEM, 1))
    *_, usage = await server.finish(generation([*SYSTEM, 9], 10, shift=ContextShift(4)))
    assert (usage.shifts, len(operations(server, Unshare)), len(operations(server, Shift))) == (1, 1, 1)
    assert (await server.finish(generation([*SYSTEM, 8], 1)))[2].cached_tokens == 60


async def test_an_image_is_reused_by_content_and_removed_by_position(rig, monkeypatch):
    monkeypatch.setattr("slotwise.slots.cache.pool.EVICTION_BLOCK", 1)
    server = rig(cells=32, window=32)
    both = TokenCache([1, 2])
    both.append_media(Media(b"A", 12, 3))
    one = both.copy()
    both.append_media(Media(b"B", 12, 3))
    both.tokens.append(3)
    await server.finish(generation(both, 1))
    one.tokens.extend([4] * 8)
    assert (await server.finish(generation(one, 1)))[2].cached_tokens == 14
    assert any(operation.start in (0, 5) for operation in operations(server, Truncate) if operation.sequence > 5)


async def test_a_full_pool_preempts_and_everyone_finishes(rig):
    server = rig(cells=256, window=256)
    results = await asyncio.gather(*(server.finish(generation([i] * 20, 150)) for i in range(4)))
    assert [len(tokens) for tokens, *_ in results] == [150] * 4
    assert server.scheduler.stats.preemptions > 0


async def test_leaving_frees_the_slot_within_a_step(rig):
    server = rig(slots=1)
    running, queued = (server.scheduler.submit([generation([i], 100)]) for i in range(2))
    await anext(running)
    steps = len(server.backend.plans)
    running.close()
    queued.close()
    await server.finish(generation([9], 1))
    assert server.backend.plans[steps].spans[0].content == TokenCache([9])


async def test_a_slow_reader_holds_up_only_itself(rig, monkeypatch):
    monkeypatch.setattr("slotwise.slots.submission.BACKLOG", 10)
    server = rig(cells=128, slots=1)
    with server.scheduler.submit([generation([1] * 80, 40)]) as slow:
        assert len((await server.finish(generation([2] * 80, 40)))[0]) == 40
        assert server.scheduler.stats.generated_tokens < 40 + 12
        assert len((await server.read(slow))[0]) == 40


async def test_scoring_does_not_wait_for_a_slot(rig):
    server = rig(slots=1)
    with server.scheduler.submit([generation([1], 100)]):
        _, query_results, _ = await server.finish(Request(TokenCache([3, 4]), Score(), [LogprobQuery(1, (0,))]))
        assert len(query_results) == 1
        assert not server.scheduler._slots[0].job.finished


async def test_a_failed_step_fails_only_its_requests(rig):
    server = rig(slots=1)
    server.backend.fail_next = True
    failed, fine = await asyncio.gather(*(server.finish(generation([i], 3)) for i in range(2)), return_exceptions=True)
    assert isinstance(failed, StepError)
    assert len(fine[0]) == 3


async def test_a_prompt_must_leave_room_for_a_reply(rig):
    with pytest.raises(PromptTooLong):
        rig().scheduler.submit([generation([1] * 128, 1)])
