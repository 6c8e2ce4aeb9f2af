"""What the races conclude from their rounds."""

from collections import Counter
from types import SimpleNamespace

import pytest

from benchmarks.race import run_rounds
from benchmarks.rounds import median_interval, ratio, turns
from benchmarks.workloads import Result, Workload, copied_share


@pytest.mark.parametrize(("count", "ranks"), [(1, (1, 1)), (7, (1, 7)), (8, (2, 7)), (20, (6, 15)), (40, (15, 26))])
def test_the_interval_has_the_sign_tests_ranks(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


def test_a_ratio_is_taken_within_each_round():
    assert ratio([2, 30, 400], [1, 10, 100]) == "3.00x (2.00-4.00)"


@pytest.mark.parametrize("sides", [2, 3, 6])
def test_every_side_has_every_place_equally_often(sides):
    places = Counter(pair for number in range(2 * sides) for pair in enumerate(turns(sides, number)))
    assert (len(places), set(places.values())) == (sides**2, {2})


def test_a_loop_counts_as_copied():
    words = " ".join(f"w{number}" for number in range(10))
    assert [copied_share(words, ""), copied_share(f"{words} {words}", ""), copied_share(words, words)] == [0, 0.5, 1]


async def race(valid):
    async def chat(*_, **__):
        pass

    async def run(server, rng):
        draw = rng.random()
        return Result(draw, "", valid=valid(server.name, draw))

    servers = [SimpleNamespace(name=name, chat=chat) for name in ("ours", "peer")]
    return await run_rounds(Workload("test", "A test", run), servers, 6)


async def test_a_round_that_is_void_for_one_server_counts_for_neither():
    (ours, peer), void = await race(lambda name, draw: name == "ours" or draw < 0.5)
    assert (ours == peer, len(ours), void > 0) == (True, 6, True)
    assert max(result.speed for result in ours) < 0.5


async def test_a_workload_that_is_never_valid_reports_no_figure():
    with pytest.raises(SystemExit, match="A test"):
        await race(lambda name, draw: False)
