"""What a released version let programs import is still there under its old name."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from slotwise.slots.aliases import ALIASES

# Each line is a module, and then the public names and class members that it defined.
RELEASED = [line.split() for line in Path(__file__).with_name("names-955261c.txt").read_text().splitlines()]
# Internal machinery that no page of the docs offered.
DELETED = {
    *(f"server.api.wire:{name}" for name in ("ERROR_SHAPES", "error_shape", "error_reply")),
    *(f"slots.llama.kernels:{name}" for name in ("KernelChoice", "KernelChoice.run", "kernel_switch")),
    *(f"slots.step:{name}" for name in ("Regroup", "Regroup.tails", "Limits.regroups", "Limits.attended")),
    *(f"slots.step:{name}" for name in ("Span.padding", "Export.state", "Import.loaded")),
    "server.models.gguf_file:BITS_PER_WEIGHT",
    "slots.cache.pool:Pool.regroup",
    "slots.llama.context:ContextOptions.tunes_kernels",
    "slots.llama.huge_pages:advisor",
    "slots.scheduler:RUN",
    "slots.slot:Slot.scattered",
    "slots.stream:usages",
}


def has(owner, path):
    name, _, member = path.partition(".")
    if not member:
        return hasattr(owner, name) or name in getattr(owner, "__annotations__", ())
    return hasattr(owner, name) and has(getattr(owner, name), member)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_released_name_is_still_there():
    missing = set()
    for module, *names in RELEASED:
        imported = importlib.import_module(f"slotwise.{module}")
        missing |= {f"{module}:{name}" for name in names if not has(imported, name)}
    assert missing == DELETED


@pytest.mark.parametrize("old", [old for old in ALIASES if ":" in old and "." not in old.partition(":")[2]])
def test_an_old_name_is_the_new_object_and_warns(old):
    def get(path):
        module, _, name = path.partition(":")
        return getattr(importlib.import_module(f"slotwise.{module}"), name)

    with pytest.warns(DeprecationWarning, match=" is now "):
        assert get(old) is get(ALIASES[old])


def test_every_released_module_can_be_imported_from_its_package():
    paths = [f"slotwise.{module}".rpartition(".") for module, *_ in RELEASED]
    lines = [f"from {package} import {name}" for package, _, name in paths]
    lines += ["from slotwise.slots.request import *", "assert Pick is SampledToken"]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


def test_a_program_written_for_the_release_runs_and_is_told_what_moved(tmp_path):
    (tmp_path / "old.py").write_text(
        "from slotwise.server.prompt.formats.rules import escape\n"
        "from slotwise.slots.request import Output, Pick, Reading\n"
        "import slotwise.slots.llama.model, slotwise.slots.llama.models.model as new\n"
        "assert slotwise.slots.llama.model is new\n"
        "print(Output(0, 'a', picks=[Pick(7, reading=Reading([-1.0]))]).picks[0].reading.values)\n"
    )
    result = subprocess.run([sys.executable, tmp_path / "old.py"], capture_output=True, text=True)
    assert result.stdout == "[-1.0]\n"
    assert "old.py:1: DeprecationWarning: slotwise.server.prompt.formats.rules is now" in result.stderr
    assert "old.py:2: DeprecationWarning: slotwise.slots.request.Pick is now" in result.stderr
    assert "old.py:5: DeprecationWarning: slotwise.slots.request.Output.picks is now" in result.stderr
