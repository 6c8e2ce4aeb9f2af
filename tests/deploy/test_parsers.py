"""Whatever they are given, our own parsers return a value or raise their one kind of error."""

import json
import struct
import zlib
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.check_templates import ARGUMENTS, ASKED, load, plan_for, written
from slotwise.server.api.http import body
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import flags_of, parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.parsers.parts import CallArguments, CallStart, Reasoning, Text
from slotwise.server.tasks.upstream_slot_file import read_tokens
from slotwise.slots.cache.snapshot import MAGIC, VERSION, DamagedFile, Snapshot, read_snapshot, write_snapshot
from slotwise.slots.tokens import TokenCache

FLAGS = flags_of(Settings).values()
ODD_TEXTS = [
    "",
    "-",
    ",",
    ":",
    "=",
    "0",
    "-1",
    "1e999",
    "nan",
    "inf",
    "9" * 400,
    "9" * 5000,
    "²",
    "\udcff",
    "a=str:\udcff",
]
ODD_TEXTS += ["1+1", "1-inf", "a:b", "a=int:x", "{", "[]", "null", '{"a": NaN}', "[" * 5000, "\\x", "\\", "true"]
SCALARS = st.none() | st.booleans() | st.integers(-3, 2**33) | st.text('[]{},"\\a', max_size=5)
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text('[{"\\'), inner))
EDITS = st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=3)


def edited(data, edits):
    for place, length, replacement in edits:
        place %= len(data) + 1
        data = data[:place] + replacement + data[place + length :]
    return data


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file"


def parses_or_is_refused(arguments, environment):
    try:
        assert isinstance(parse_settings(arguments, environment, Settings), Settings)
    except StartupError as error:
        assert str(error)


def test_every_flag_takes_odd_values():
    for flag in FLAGS:
        for text in ODD_TEXTS if flag.parse and flag.parse is not str else ():
            parses_or_is_refused([flag.spellings[0], text], {})


@settings(max_examples=50)
@given(
    st.lists(
        st.sampled_from([name for flag in FLAGS for name in flag.spellings]) | st.sampled_from(ODD_TEXTS) | st.text()
    ),
    st.dictionaries(st.sampled_from([flag.env for flag in FLAGS if flag.env]), st.sampled_from(ODD_TEXTS), max_size=1),
)
def test_any_command_line(arguments, environment):
    parses_or_is_refused(arguments, environment)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(max_examples=100)
@given(JSON, st.integers(1, 4), st.integers(1, 9))
def test_the_depth_check_is_exact_whatever_strings_hold_and_wherever_its_slices_end(value, limit, slice_size):
    with patch.multiple(body, MAX_JSON_DEPTH=limit, _SLICE=slice_size):
        if depth(value) <= limit:
            assert body.parse_json(json.dumps(value).encode()) == value
        else:
            with pytest.raises(RequestError, match="nested deeper"):
                body.parse_json(json.dumps(value).encode())


@given(EDITS)
def test_a_damaged_snapshot_is_never_read(path, edits):
    with patch("os.fsync"):
        write_snapshot(path, Snapshot(TokenCache([1, 2, 3]), {"model": "m"}), b"the state")
    whole = path.read_bytes()
    path.write_bytes(damaged := edited(whole, edits))
    with suppress(DamagedFile):
        read_snapshot(path, with_state=True)
        assert damaged[:8] + damaged[12:] == whole[:8] + whole[12:]  # an older version number is readable


SPANS = st.lists(st.tuples(SCALARS, st.just("ab"), SCALARS, SCALARS), max_size=2)


@settings(max_examples=300)
@given(st.sampled_from(["labels", "tokens", "media", "size", "crc"]), SCALARS | SPANS | st.lists(SCALARS, max_size=4))
def test_a_snapshot_with_good_checksums_and_any_header(path, name, value):
    fields = {"labels": {}, "tokens": [1, -1, 2], "media": [[1, "ab", 1, 1]], "size": 0, "crc": 0}
    header = json.dumps(fields | {name: value}).encode()
    path.write_bytes(struct.pack("<8sIII", MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
    with suppress(DamagedFile):
        snapshot = read_snapshot(path, with_state=True)
        assert isinstance(snapshot.cache.pos_next, int) and snapshot.cache.pos_next > 0 and snapshot.size == 0


@settings(max_examples=300)
@given(EDITS)
def test_a_damaged_llama_server_slot_file(path, edits):
    cells = struct.pack("<iIiiIi", 0, 1, 0, 1, 1, 0)
    layer = struct.pack("<iQ", 1, 2) + b"kvkv"
    whole = b"qsgg" + struct.pack("<II2iII", 4, 2, 7, 8, 1, 2) + cells + struct.pack("<IIII", 0, 1, 0, 0) + layer * 2
    path.write_bytes(whole)
    assert read_tokens(path) == [7, 8]
    path.write_bytes(edited(whole, edits))
    with suppress(DamagedFile):
        assert min(read_tokens(path)) >= 0


def split(plan, pieces):
    splitter = plan.splitter()
    parts = [part for piece in pieces for part in splitter.feed(piece)] + splitter.finish()
    texts = ["".join(p.text for p in parts if isinstance(p, kind)) for kind in (Reasoning, Text, CallArguments)]
    return texts, [part.name for part in parts if isinstance(part, CallStart)]


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen3-0.6B", "Qwen3-Coder", "GLM-4.6", "openai-gpt-oss-120b", "google-gemma-4-31B-it"]
)
def test_any_reply_splits_the_same_however_it_arrives(engine_source, name):
    template = load((engine_source / "models" / "templates" / f"{name}.jinja").read_text(encoding="utf-8"))
    plan = plan_for(template, ASKED)
    sound = written(template, [("get", {}), (ASKED.tools[0].name, ARGUMENTS)])
    tags = [plan.reasoning.open, plan.reasoning.close] if plan.reasoning else []
    pieces = st.sampled_from([*tags, *plan.triggers, " ", "\n", "a", "<", '"', "{", "}", "\\", "🦩"])

    @settings(max_examples=60)
    @given(st.lists(pieces | st.integers(0, len(sound)).map(lambda end: sound[:end]), max_size=6).map("".join))
    def check(reply):
        assert split(plan, reply) == split(plan, [reply])

    check()
