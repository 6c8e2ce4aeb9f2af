"""A request's statuses, as it meets each thing that can hold it up."""

import re
from pathlib import Path

import pytest

from slotwise.slots.cache.store import Store
from slotwise.slots.job import Job
from slotwise.slots.status import TRANSITIONS, Status
from tests.fakes import generation


@pytest.fixture
def history(monkeypatch):
    """The statuses of each job, in the order that the jobs were submitted."""
    seen, move_to = {}, Job.move_to

    def record(job, status):
        move_to(job, status)
        names = seen.setdefault(job, [])
        if names[-1:] != [status.name]:
            names.append(status.name)

    monkeypatch.setattr(Job, "move_to", record)
    return lambda: [" ".join(names) for names in seen.values()]


async def test_a_second_request_follows_the_first_through_their_prefix(rig, history):
    server = rig()
    with server.scheduler.submit([generation([1] * 50 + [last], 2) for last in (2, 3)]) as submission:
        await server.read(submission)
    assert history() == ["QUEUED ASSIGNED RUNNING FINISHED", "QUEUED ASSIGNED FOLLOWING ASSIGNED RUNNING FINISHED"]


async def test_an_evicted_prefix_is_fetched(rig, history):
    server = rig(store=Store(1e9), cells=128)
    for first in (1, 2, 3, 1):
        await server.finish(generation([first] * 100, 1))
    assert history()[-1] == "QUEUED ASSIGNED FETCHING ASSIGNED RUNNING FINISHED"


async def test_an_unread_request_pauses_and_goes_on_when_it_is_read(rig, history, monkeypatch):
    monkeypatch.setattr("slotwise.slots.submission.BACKLOG", 8)
    server = rig()
    with server.scheduler.submit([generation([1], 10)]) as submission:
        await server.ticks(200)
        assert history() == ["QUEUED ASSIGNED RUNNING ASSIGNED PAUSED"]
        await server.read(submission)
    assert history()[0].endswith("PAUSED QUEUED ASSIGNED RUNNING FINISHED")


async def test_leaving_cancels_the_running_and_the_queued(rig, history):
    server = rig(slots=1)
    with server.scheduler.submit([generation([first], 100) for first in (1, 2)]):
        await server.ticks(10)
    assert history() == ["QUEUED ASSIGNED RUNNING CANCELLED", "QUEUED CANCELLED"]


def test_the_diagram_in_the_docs_has_every_transition():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    allowed = {(old.name, new.name) for old in Status for new in TRANSITIONS[old] if new is not Status.CANCELLED}
    assert set(re.findall(r"([A-Z]+) --> ([A-Z]+)", page)) == allowed
