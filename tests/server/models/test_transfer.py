"""A download resumes where it stopped, is checked, and leaves nothing behind."""

import hashlib
import os
import random
import shutil
import signal
import subprocess

import pytest

from slotwise.server.models import transfer
from slotwise.server.models.choice import HubRequest
from slotwise.server.models.download import download
from slotwise.server.models.hub import fetch, partial_files, repo_folder
from tests.e2e.process import COMMAND, eventually
from tests.mock_hub import Repo
from tests.server.models.samples import gguf_bytes, refusal

NAME, REQUEST = "m-Q8_0.gguf", HubRequest("a/b")
DATA = gguf_bytes() + random.Random(0).randbytes(100_000)
HALF = len(DATA) // 2


@pytest.fixture
def repo(hub, monkeypatch):
    monkeypatch.setattr(transfer, "_PAUSES_S", (0, 0))
    hub.repos["a/b"] = Repo({NAME: DATA})
    return hub.repos["a/b"]


def blobs():
    return sorted(path.read_bytes() for path in repo_folder("a/b").glob("blobs/*"))


def break_off(repo, name=NAME):
    repo.broken.add(name)
    assert f"the download of {name} from a/b failed (the hub sends only" in refusal(download, REQUEST, "")
    repo.broken.clear()


def start(*arguments):
    return subprocess.Popen([COMMAND, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True)


def received():
    return sum(path.stat().st_size for path in partial_files("a/b"))


def test_after_a_kill_a_waiting_process_fetches_only_the_rest(hub, repo):
    repo.stall_at = HALF
    with start("inspect", "-hf", "a/b") as killed:
        eventually(lambda: received() == HALF)
        with start("models", "pull", "a/b") as second:
            eventually(lambda: "Waiting for another process" in second.stderr.readline())
            os.killpg(killed.pid, signal.SIGKILL)
            assert f"Resuming {NAME} after {HALF:,} of {len(DATA):,} bytes" in second.stderr.readline()
            with start("models", "pull", "a/b") as third:
                eventually(lambda: "Waiting for another process" in third.stderr.readline())
                repo.resumed.set()
                assert (second.wait(), third.wait()) == (0, 0)
    assert hub.offsets == [0, HALF] and blobs() == [DATA]


def test_dropped_connections_and_busy_servers_are_ridden_out(hub, repo):
    repo.drop_after, repo.statuses, reports = 20_000, [503, 429], []
    assert download(REQUEST, "", lambda _, *counts: reports.append(counts)).path.read_bytes() == DATA
    assert hub.offsets == list(range(0, len(DATA), 20_000)) and blobs() == [DATA]
    assert reports == sorted(reports) and reports[-1] == (len(DATA), len(DATA))


def test_a_large_file_is_asked_for_in_ranges(hub, repo, monkeypatch):
    monkeypatch.setattr(transfer, "_RANGE_BYTES", 40_000)
    assert download(REQUEST, "").path.read_bytes() == DATA and hub.offsets == [0, 40_000, 80_000]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"drop_after": 0}, "check the connection"),
        ({"drop_after": 100, "takes_ranges": False}, "check the connection"),
        ({"statuses": [503] * 3}, "HTTP 503"),
        ({"statuses": [403]}, "HTTP 403"),
    ],
)
def test_a_download_that_gets_nowhere_ends(repo, fault, message):
    vars(repo).update(fault)
    assert message in refusal(download, REQUEST, "")


def test_a_mirror_that_ignores_ranges_gives_the_whole_file(repo):
    break_off(repo)
    repo.takes_ranges = False
    assert download(REQUEST, "").path.read_bytes() == DATA and blobs() == [DATA]


@pytest.mark.parametrize("new_name", [NAME, "renamed-Q8_0.gguf"])
def test_the_part_of_a_file_that_has_changed_is_deleted(hub, repo, new_name):
    break_off(repo)
    repo.files = {new_name: DATA[::-1]}
    assert download(REQUEST, "").path.read_bytes() == DATA[::-1]
    assert hub.offsets[-1] == 0 and blobs() == [DATA[::-1]]


def test_a_new_commit_keeps_the_part_of_an_unchanged_file_and_of_another_quant(hub, repo):
    break_off(repo)
    repo.files["m-Q2_K.gguf"] = b"other"
    download(HubRequest("a/b", "Q2_K"), "")
    download(REQUEST, "")
    assert hub.offsets[-1] == HALF and blobs() == sorted([DATA, b"other"])


def test_the_shards_of_a_revision_that_was_never_finished_are_deleted(repo):
    first, second = (f"m-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2))
    repo.files = {first: b"old 1", second: b"old 2"}
    break_off(repo, second)
    repo.files = {first: b"new 1", second: b"new 2"}
    download(REQUEST, "")
    assert blobs() == [b"new 1", b"new 2"]


def test_a_part_that_was_damaged_on_disk_is_fetched_again(hub, repo):
    break_off(repo)
    partial_files("a/b")[0].write_bytes(bytes(HALF))
    assert download(REQUEST, "").path.read_bytes() == DATA and hub.offsets[-2:] == [HALF, 0]


@pytest.mark.parametrize("name", [NAME, "config.json"])
def test_a_file_that_arrives_damaged_is_refused(repo, name):
    repo.files, repo.damaged = {name: DATA, "model.safetensors": b""}, {name}
    assert f"{name} from a/b does not match its checksum" in refusal(download, REQUEST, "")
    assert blobs() == []


def test_the_parts_that_an_earlier_version_left_are_resumed_or_deleted(hub, repo):
    (folder := repo_folder("a/b") / "blobs").mkdir(parents=True)
    for size in (10, HALF, 20):
        (folder / f"{hashlib.sha256(DATA).hexdigest()}.{size:08x}.incomplete").write_bytes(DATA[:size])
    download(REQUEST, "")
    assert hub.offsets == [HALF] and blobs() == [DATA]


def test_a_file_that_cannot_fit_is_not_begun(hub, repo, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _, real=shutil.disk_usage: real(".")._replace(free=1000))
    assert "has 1,000 free" in refusal(download, REQUEST, "") and hub.downloads == []


def test_a_listed_name_stays_inside_the_cache(repo):
    repo.files = {"../../m-Q8_0.gguf": DATA}
    assert "holds no GGUF" in refusal(download, REQUEST, "")


def test_model_endpoint_comes_before_hf_endpoint(hub, repo, monkeypatch):
    monkeypatch.setenv("MODEL_ENDPOINT", f"{hub.url}/")
    monkeypatch.setenv("HF_ENDPOINT", f"{hub.url}/unused")
    assert fetch(REQUEST, "", offline=False).path.read_bytes() == DATA
    assert not any(path.startswith("/unused") for path in hub.requests)
