"""Conversions happen once, atomically, and outside the serving process."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slotwise.server.models import converted
from slotwise.server.models.cache import atomically, cache_dir, locked
from slotwise.server.models.child import run_in_child
from slotwise.server.models.gguf_file import is_whole
from slotwise.server.models.locate import ModelSource, locate
from tests.server.models.samples import refusal, write_checkpoint

LOCATE = """
import logging, sys
from slotwise.server.models.locate import ModelSource, locate
logging.basicConfig(level=logging.INFO)
print(locate(ModelSource(sys.argv[1])).path)
assert not {"gguf", "huggingface_hub", "rich", "numpy", "filelock"} & set(sys.modules)
"""


def start_waiting(folder: Path) -> subprocess.Popen[str]:
    """Start a process that wants `folder` converted, and return once it is blocked on the lock."""
    command = [sys.executable, "-c", LOCATE, str(folder)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stderr and "Waiting for another process" in process.stderr.readline()
    return process


def test_racing_processes_convert_once_and_a_killed_one_leaves_no_child(tmp_path: Path) -> None:
    folder = write_checkpoint(tmp_path / "m")
    target = locate(ModelSource(str(folder))).path
    target.rename(target.with_name(".partial"))  # as a killed conversion would leave it

    with locked(target.parent):
        killed, *racers = (start_waiting(folder) for _ in range(3))
        killed.kill()
        killed.communicate(timeout=30)  # times out if its child, which shares stderr, lives on
    outputs = [racer.communicate(timeout=60) for racer in racers]

    assert [racer.returncode for racer in racers] == [0, 0]
    assert [out.strip() for out, _ in outputs] == [str(target)] * 2
    assert sum("Converting" in log for _, log in outputs) == 1
    assert is_whole(target)
    assert {path.name for path in target.parent.iterdir()} - {".lock"} == {target.name}


def test_only_a_change_converts_again(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source = ModelSource(str(write_checkpoint(tmp_path / "m")))
    first = locate(source).path
    written = first.stat().st_mtime_ns
    assert locate(source).path.stat().st_mtime_ns == written

    (tmp_path / "m/chat_template.jinja").write_text("changed")
    second = locate(source).path
    assert b"changed" in second.read_bytes()
    assert not first.exists()

    newer = shutil.copytree(converted._IMPORTER, tmp_path / "importer")
    (newer / "llama.py").write_text("# a later version")
    monkeypatch.setattr(converted, "_IMPORTER", newer)
    third = locate(source).path
    assert third != second

    whole = third.read_bytes()
    third.write_bytes(whole[:-100])
    assert locate(source).path.read_bytes() == whole


def test_a_failed_write_leaves_nothing(tmp_path: Path) -> None:
    with pytest.raises(KeyboardInterrupt), atomically(tmp_path / "m.gguf") as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())


def test_an_unwritable_cache_is_explained(tmp_path: Path, cache: Path) -> None:
    cache.write_text("a file, not a folder")
    assert "SLOTWISE_CACHE" in refusal(locate, ModelSource(str(write_checkpoint(tmp_path / "m"))))


def test_a_child_that_dies_is_explained() -> None:
    assert "the work was stopped (exit status 9)" in refusal(run_in_child, "the work", "os:_exit", 9)


def test_cache_dir(monkeypatch: pytest.MonkeyPatch, cache: Path) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert cache_dir() == cache
    monkeypatch.delenv("SLOTWISE_CACHE")
    assert cache_dir() == Path("/xdg/slotwise")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_dir() == Path.home() / ".cache/slotwise"
