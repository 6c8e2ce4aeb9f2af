"""Prefixes in RAM and on disk, the public prefix, and splicing."""

import asyncio
import errno
import os
import stat
from types import SimpleNamespace

import pytest

from slotwise.slots.cache.disk import Disk
from slotwise.slots.cache.snapshot import DamagedFile, Snapshot, read_snapshot, write_snapshot
from slotwise.slots.cache.store import Store
from slotwise.slots.policy import Drafting, Policy
from slotwise.slots.request import PUBLIC, Request, Score
from slotwise.slots.step import Export, Transferred
from slotwise.slots.tokens import Media, TokenCache
from tests.fakes import generation


async def cached(server, prompt, **request):
    return (await server.finish(generation(prompt, 1, **request)))[2].cached_tokens


def on_disk(folder, engine="00ff", capacity=1 << 20):
    return Store(0, Disk(folder, capacity, engine))


async def filled(rig, folder, **disk):
    server = rig(store=on_disk(folder, **disk))
    await cached(server, [1] * 100)
    await server.scheduler.drain()
    return server


async def test_an_evicted_prefix_comes_back_from_ram_once_for_a_burst(rig):
    server = rig(store=Store(1e9), cells=256)
    for first in (1, 2, 3, 4):
        await cached(server, [first] * 120)
    before = server.backend.computed
    assert await asyncio.gather(*(cached(server, [1] * 100 + [i]) for i in (5, 6))) == [100, 100]
    assert server.backend.computed - before == 2
    assert server.scheduler.stats.hits["ram"] >= 100
    assert await cached(server, [2] * 100, scope="other") == 0


@pytest.mark.parametrize(
    ("shared", "ending", "rewinds", "copies"),
    [(400, 0, True, 1), (400, 32, True, 1), (400, 33, True, 2), (40, 20, True, 2), (400, 1, False, 2)],
)
def test_a_long_prefix_is_not_stored_twice_for_the_sake_of_a_short_ending(shared, ending, rewinds, copies):
    store = Store(1e9, rewinds=rewinds)
    older, newer = TokenCache([1] * shared + [2] * ending), TokenCache([1] * shared + [3] * 50)
    for tokens in (older, newer):
        store.add(tokens, "owner", b"x")
    assert store.sizes()["ram"] == copies
    assert store.find(older, "owner", len(older))[1] == (shared if copies == 1 else len(older))
    assert store.find(newer, "owner", len(newer))[1] == len(newer)


@pytest.mark.parametrize(("image", "copies"), [(b"A", 1), (b"B", 2)])
def test_an_image_near_the_end_of_a_stored_prefix_is_compared_whole(image, copies):
    store = Store(1e9)
    for digest, ending in ((b"A", 2), (image, 50)):
        tokens = TokenCache([1] * 400)
        tokens.append_media(Media(digest, 64, 8))
        tokens.tokens.extend([2] * ending)
        store.add(tokens, "owner", b"x")
    assert store.sizes()["ram"] == copies


async def test_a_stored_prefix_must_save_enough_to_be_fetched(rig, tmp_path):
    await filled(rig, tmp_path)
    for share, expected in ((0.5, 0), (0.1, 40)):
        assert await cached(rig(Policy(fetch_share=share), on_disk(tmp_path)), [1] * 40 + [2] * 60) == expected


async def test_a_restart_picks_up_private_files_of_the_same_engine(rig, tmp_path):
    await filled(rig, tmp_path / "cache")
    (path,) = (tmp_path / "cache").iterdir()
    assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
    assert await cached(rig(store=on_disk(path.parent, "00aa")), [1] * 100) == 0
    server = rig(store=on_disk(path.parent))
    assert (await cached(server, [1] * 100), server.scheduler.stats.hits["disk"]) == (99, 99)


async def test_a_quiet_moment_writes_the_cache_without_a_shutdown(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("slotwise.slots.scheduler.QUIET_SECONDS", 0)
    for archives in (False, True):
        server = rig(Policy(archive_when_idle=archives), on_disk(tmp_path))
        await cached(server, [1] * 100)
        await server.ticks(30)
        assert len(list(tmp_path.iterdir())) == archives


async def test_one_quiet_moment_is_enough_for_every_prefix(rig, tmp_path, monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 0.0)
    monkeypatch.setattr("slotwise.slots.scheduler.time", clock)
    monkeypatch.setattr("slotwise.slots.scheduler.QUIET_SECONDS", 3600)
    server = rig(store=on_disk(tmp_path))
    await asyncio.gather(*(cached(server, [first] * 50) for first in (1, 2, 3, 4)))
    await server.ticks(100)
    assert not list(tmp_path.iterdir())
    clock.perf_counter = lambda: 3600.0
    server.scheduler._alert()
    await server.ticks(100)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_killed_writers_file_goes_and_a_living_ones_stays(tmp_path, monkeypatch):
    disk, entry = Disk(tmp_path, 1 << 20, "00ff"), Snapshot(TokenCache([1]), {})
    for sweep in (disk.scan, lambda: disk.write(Snapshot(TokenCache([2]), {}), b"cells")):
        (tmp_path / ".killed.partial").write_bytes(b"half")
        sweep()
        assert not list(tmp_path.glob(".*"))
    monkeypatch.setattr(os, "fsync", lambda _: Disk(tmp_path, 1 << 20, "00aa").scan())  # another server starts
    disk.write(entry, b"whole")
    assert disk.load(entry) == b"whole"


@pytest.mark.parametrize("damage", [lambda d: d[:5], lambda d: d[:-1], lambda d: d[:-9] + b"?" + d[-8:], lambda d: b""])
async def test_a_damaged_entry_costs_a_recompute(rig, tmp_path, damage):
    await filled(rig, tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert await cached(rig(store=on_disk(tmp_path)), [1] * 100) == 0
    assert not path.exists()


async def test_so_does_one_that_the_engine_refuses(rig, tmp_path):
    await filled(rig, tmp_path)
    server = rig(store=on_disk(tmp_path))
    server.backend.refuses_imports = True
    assert await cached(server, [1] * 100) == 0
    assert server.scheduler._pool.ledger.size - server.scheduler._pool.ledger.free == server.backend.used


async def test_a_full_disk_leaves_nothing_behind(rig, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    await filled(rig, tmp_path)
    assert list(tmp_path.iterdir()) == []


async def test_the_cap_removes_the_oldest_entries_and_no_other_file(rig, tmp_path):
    (tmp_path / "notes.kv").write_bytes(b"mine" * 9999)
    server = rig(store=on_disk(tmp_path, capacity=12_000), cells=128)
    for first in range(8):
        await cached(server, [first] * 100)
    await server.scheduler.drain()
    sizes = [path.stat().st_size for path in tmp_path.glob("00ff-*")]
    assert (sum(sizes) <= 12_000, 0 < len(sizes) < 8, (tmp_path / "notes.kv").exists()) == (True, True, True)
    assert await cached(rig(store=on_disk(tmp_path)), [7] * 100) == 99


# Format version 1, byte for byte. Every later release must read this.
VERSION_1 = (
    b'SLOTWISE\x01\x00\x00\x00\\\x00\x00\x00bq"\x9d'
    b'{"labels":{"model":"m"},"tokens":[7,-1,-1],"media":[[1,"ab",2,1]],"size":5,"crc":2744374011}state'
)


def test_format_version_1(tmp_path):
    tokens = TokenCache([7])
    tokens.append_media(Media(b"\xab", 2, 1))
    path = tmp_path / "file"
    write_snapshot(path, Snapshot(tokens, {"model": "m"}), b"state")
    assert path.read_bytes() == VERSION_1
    snapshot = read_snapshot(path, with_state=True)
    assert (snapshot.cache, snapshot.labels, snapshot.state) == (tokens, {"model": "m"}, b"state")
    path.write_bytes(VERSION_1.replace(b"\x01", b"\x02", 1))
    with pytest.raises(DamagedFile, match="version 2"):
        read_snapshot(path, with_state=True)


async def test_the_public_prefix_serves_every_owner_and_outlasts_the_rest(rig):
    server = rig(cells=128)
    await server.scheduler.finish(Request(TokenCache([1] * 40), Score(), scope=PUBLIC))
    for first in range(2, 8):
        await cached(server, [first] * 70)
    assert [await cached(server, [1] * 40 + [2, 3], scope=owner) for owner in "ab"] == [40, 40]


async def test_cache_reuse_splices_a_sliding_conversation_turn_after_turn(rig):
    server = rig(Policy(Drafting(ngrams=False), cache_reuse=8))
    server.backend.splices = True
    system, turns = [1] * 10, [list(range(20 * i + 20, 20 * i + 40)) for i in range(6)]
    prompts = [system + turns[i] + turns[i + 1] + turns[i + 2] for i in range(4)]
    assert [await cached(server, prompt) for prompt in prompts] == [0, 50, 50, 50]
    # Shifted cells are no exact prefix, and the first conversation was left as it was.
    assert [await cached(server, prompt, cache_reuse=0) for prompt in (prompts[3], prompts[0])] == [10, 69]


@pytest.mark.parametrize("rewinds", [True, False])
async def test_the_ram_cap_holds_even_while_prefixes_are_copied(rig, rewinds):
    capacity, peaks = 12_000, []
    store = Store(capacity, rewinds=rewinds)
    server = rig(store=store, rewinds=rewinds, can_shift=False)
    run = server.backend.run

    def measuring(plan):
        result = run(plan)
        peaks.append(store.sizes()["ram"] + sum(map(len, result.transferred.exports.values())))
        return result

    server.backend.run = measuring
    for first in range(40):
        await server.finish(generation([first + 4] * (40 + first * 7 % 60), 1))
    assert capacity / 2 < max(peaks) <= capacity
    assert store.find(TokenCache([33 + 4] * 200), (None, ()), 200)[1] > 32, "recent prefixes still get in"


def test_an_entry_over_the_cap_leaves_the_others_alone():
    store = Store(100)
    store.add(TokenCache([1] * 40), "owner", b"x" * 60)
    assert store.make_room([400]) == 40
    store.add(TokenCache([2] * 400), "owner", b"x" * 600)
    assert store.sizes()["ram"] == 60


def test_a_step_archives_four_large_prefixes_at_most():
    transferred, size = Transferred(), 200 << 20
    for _ in range(4):
        export = Export(0, 1, archives=True)
        assert transferred.admits(export, size)
        transferred.exports[export] = range(size)
    assert not transferred.admits(Export(0, 1, archives=True), 1)
    assert transferred.admits(Export(0, 1), size), "a slot file is always written"
