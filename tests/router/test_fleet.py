"""Who is loaded, who waits and who leaves, with children that are only objects."""

import asyncio
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from slotwise.server.errors import RequestError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.fit.estimate import Estimate
from slotwise.server.router.catalogue import ModelSpec
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.memory import Needs
from slotwise.slots.llama.binding.memory import MemoryUse

MIB = 1 << 20


class FakeChild:
    address, error = "", ""

    def __init__(self, machine):
        self.machine = machine
        self.exit = asyncio.get_running_loop().create_future()

    async def run(self, job, arguments, services):
        spec, settings, *_ = arguments
        name = spec.name
        uses = {place: MemoryUse(size * MIB) for place, size in self.machine.sizes.get(name, {}).items()}
        size = Estimate(uses, SimpleNamespace(cells=1), 1)

        async def load():
            while settings.models_memory_margin and not await services["room"](Needs(size, size), self.machine.free):
                pass
            self.machine.loads.append(name)
            if name == "broken":
                self.exit.set_result(1)
            else:
                services["loaded"]({"/v1/models": b'{"data": [{}]}'}, size)

        loading = asyncio.create_task(load())
        code = await self.exit
        loading.cancel()
        return code

    def stop(self, seconds):
        self.exit.set_result(0)

    async def discard(self):
        pass


class Machine:
    """Its free memory never changes, as when weights are mapped."""

    folder = Path()

    def __init__(self, sizes=()):
        self.sizes, self.loads = dict(sizes), []
        self.free = {"RAM": 100 * MIB, "GPU": 50 * MIB}

    async def take(self):
        return FakeChild(self)

    def start_spare(self, delay=1):
        pass


def fleet_of(pinned="", sizes=(), **flags):
    settings = Settings(is_router=True, **flags)
    specs = [ModelSpec(name, settings, pinned=name in pinned) for name in (*"abc", "broken")]
    state = SimpleNamespace(settings=settings, keys=SimpleNamespace(digests=[]), stopping=False)
    return Fleet(state, Machine(sizes), specs)


async def ask(fleet, *names, **options):
    for name in names:
        async with fleet.use(fleet.entries[name], **options):
            pass


async def settled():
    for _ in range(30):
        await asyncio.sleep(0)


def loaded(fleet):
    return "".join(name for name, entry in fleet.entries.items() if entry.status == "loaded")


async def test_the_least_recently_used_leaves_and_a_look_is_no_use():
    fleet = fleet_of(models_max=2)
    await ask(fleet, *"aba")
    await ask(fleet, "b", counts=False)
    await ask(fleet, "c")
    assert loaded(fleet) == "ac"


async def test_a_pinned_model_stays_even_if_that_leaves_no_room():
    fleet = fleet_of("a", models_max=2)
    await ask(fleet, *"abc")
    fleet.keep(fleet.entries["a"], 0)
    await settled()
    assert loaded(fleet) == "ac"
    with pytest.raises(RequestError, match="no room for 'b' beside the pinned models: --models-max is 1"):
        await ask(fleet_of("a", models_max=1), *"ab")


async def test_models_take_turns_in_order_and_a_busy_one_cannot_starve_them():
    fleet = fleet_of(models_max=1)
    async with fleet.use(fleet.entries["a"]):
        waiting = [asyncio.create_task(ask(fleet, name)) for name in "bcab"]
        await settled()
        await ask(fleet, "a", counts=False)
        assert not any(task.done() for task in waiting) and not fleet.has_room_for(fleet.entries["b"])
    await asyncio.gather(*waiting)
    assert fleet.children.loads == list("abca")


async def test_the_model_that_was_chosen_to_leave_stays_chosen_while_its_requests_end():
    fleet = fleet_of(models_max=2)
    async with fleet.use(fleet.entries["b"]):
        await ask(fleet, *"ab")
        async with fleet.use(fleet.entries["a"]):
            async with fleet.use(fleet.entries["a"]):
                waiting = [asyncio.create_task(ask(fleet, name)) for name in "ca"]
                await settled()
            await settled()
            assert not any(task.done() for task in waiting)
        await asyncio.gather(*waiting)
    assert fleet.children.loads == list("baca")


async def test_a_wait_ends_at_the_deadline_and_then_costs_no_model_its_place():
    fleet = fleet_of(models_max=1, models_wait=0.01)
    async with fleet.use(fleet.entries["a"]):
        with pytest.raises(RequestError, match="for room beside a") as refusal:
            await ask(fleet, "b")
        await ask(fleet, "a")
    await settled()
    assert (refusal.value.status, fleet.children.loads, loaded(fleet)) == (503, ["a"], "a")


async def test_too_many_waiting_requests_get_429():
    fleet = fleet_of(max_queue=1, parallel=1)
    results = await asyncio.gather(*(ask(fleet, "a") for _ in range(3)), return_exceptions=True)
    assert [result and result.status for result in results] == [None, None, 429]


@pytest.mark.parametrize(
    ("newcomer", "stay"), [({"RAM": 30, "GPU": 5}, "abc"), ({"RAM": 31}, "bc"), ({"GPU": 11}, "bc"), ({"GPU": 99}, "c")]
)
async def test_only_as_many_leave_as_ram_and_each_gpu_need(newcomer, stay):
    each = {"RAM": 30, "GPU": 15}
    fleet = fleet_of(sizes={"a": each, "b": each, "c": newcomer}, models_memory_margin=10)
    await ask(fleet, *"abc")
    assert loaded(fleet) == stay


async def test_a_model_that_cannot_fit_beside_the_pinned_ones_is_refused():
    fleet = fleet_of("a", {"a": {"RAM": 60}, "b": {"RAM": 60}}, models_memory_margin=10)
    with pytest.raises(RequestError, match="RAM is 30 MiB short"):
        await ask(fleet, *"ab")
    await ask(fleet, "c")
    assert loaded(fleet) == "ac"


async def test_a_failure_is_retried_at_once_and_then_after_a_back_off():
    fleet, statuses = fleet_of(), []
    for _ in range(3):
        with pytest.raises(RequestError, match="'broken' failed to load") as refusal:
            await ask(fleet, "broken")
        statuses.append(refusal.value.status)
    await asyncio.wait([fleet.load(fleet.entries["broken"])])
    assert (statuses, fleet.children.loads) == ([500, 500, 503], ["broken"] * 3)


async def test_a_sleeper_wakes_without_autoload_and_is_the_first_to_lose_its_place():
    fleet = fleet_of(models_max=2)
    sleeper = fleet.entries["b"]
    sleeper.spec = replace(sleeper.spec, settings=Settings(sleep_idle_seconds=1e-9))
    with fleet.events.listening() as events:
        await ask(fleet, *"ab")
        for _ in range(2):
            while (await anext(events))["data"]["status"] != "sleeping":
                pass
            if len(fleet.children.loads) == 2:
                await ask(fleet, "b", autoload=False)
    await ask(fleet, "c")
    assert (fleet.children.loads, loaded(fleet), sleeper.status) == (list("abbc"), "ac", "unloaded")
    with pytest.raises(RequestError, match="not loaded"):
        await ask(fleet, "b", autoload=False)


async def test_a_model_is_kept_until_its_last_request_ends():
    fleet = fleet_of()
    async with fleet.use(entry := fleet.entries["a"]):
        fleet.keep(entry, 0)
        await settled()
        assert loaded(fleet) == "a"
    await entry.gone
    assert entry.status == "unloaded"
