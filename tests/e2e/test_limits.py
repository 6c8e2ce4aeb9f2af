"""Each row of docs/limits.md: a request just past it gets a 4xx that names it, from a server short of memory."""

import json
import re
import resource
import sys
from dataclasses import replace

import psutil
import pytest
from PIL import Image

from tests.conftest import ROOT
from tests.e2e.process import Server, user
from tests.server.in_process import greedy, loaded
from tests.tiny_vision import data_url, write_qwen2vl

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MIB = 1 << 20
HEADROOM = 1536 * MIB
CHAT = "/v1/chat/completions"
YES_OR_NO = {"type": "noul", "instructions": "Good?"}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    model, projector = write_qwen2vl(folder := tmp_path_factory.mktemp("limits"))
    with (folder / "large.png").open("wb") as file:
        file.truncate(32 * MIB + 1)
    flags = ["-t", 1, "-c", 512, "--chat-template", "chatml"]
    with Server("-m", model, "--mmproj", projector, "--media-path", folder, *flags) as server:
        if sys.platform == "linux":  # only there can one process set another's limits
            cap = psutil.Process(server.process.pid).memory_info().data + HEADROOM
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server


def post(path, **body):
    return {"url": path, "content": json.dumps(body, separators=(",", ":"))}


def chat(**fields):
    return post(CHAT, **{"messages": user("Hi"), "max_tokens": 1} | fields)


def showing(*urls):
    return chat(messages=user([{"type": "image_url", "image_url": {"url": url}} for url in urls]))


def blank(width, height):
    return data_url(Image.new("1", (width, height)))


def decide(question=YES_OR_NO, **fields):
    return post("/v1/systemone", **{"state": "Hi", "questions": {"q": question}} | fields)


def names(count):
    return [f"n{number}" for number in range(count)]


def chain(length):
    links = {f"n{number}": {"$ref": f"#/$defs/n{number + 1}"} for number in range(length)}
    return {"$ref": "#/$defs/n0", "$defs": links | {f"n{length}": {"type": "null"}}}


def packed(data):
    return {"url": CHAT, "content": zstd.compress(data, 1), "headers": {"content-encoding": "zstd"}}


def calling(name):
    return chat(tools=[{"type": "function", "function": {"name": name}}])


PAST = {
    "Headers": lambda: chat() | {"headers": {"cookie": "a" * 65_536}},
    "Body": lambda: {"url": CHAT, "content": (b" " * MIB for _ in range(65))},
    "Body, once unpacked": lambda: packed(b" " * (64 * MIB + 1)),
    "JSON depth": lambda: {"url": CHAT, "content": b"[" * 129 + b"]" * 129},
    "JSON values": lambda: {"url": CHAT, "content": b"[" + b"[]," * 20_000_000 + b"[]]"},
    "JSON objects": lambda: chat(messages=[{}] * 100_000),
    "JSON keys": lambda: chat(unknown=dict.fromkeys(names(400_001))),
    "Messages": lambda: chat(messages=user("") * 20_001),
    "Choices": lambda: chat(n=1025),
    "Stop strings": lambda: chat(stop=names(257)),
    "Length of a stop string": lambda: chat(stop="a" * 1025),
    "Top log-probabilities": lambda: chat(logprobs=True, top_logprobs=1001),
    "Log-probabilities of prompts": lambda: post("/v1/completions", prompt=[9] * 501, n=2, echo=True, logprobs=999),
    "Size of `logit_bias`": lambda: chat(logit_bias={"a" * 300_001: 1}),
    "Names in `samplers`": lambda: chat(samplers="k" * 1001),
    "DRY sequence breakers": lambda: chat(dry_sequence_breakers=names(65)),
    "Reasoning budget message": lambda: chat(reasoning_budget_message="a" * 4097),
    "Tool name": lambda: calling("a" * 129),
    "JSON schema": lambda: chat(json_schema={"const": "a" * MIB}),
    "Depth of a schema's references": lambda: chat(json_schema=chain(20_000)),
    "Grammar": lambda: chat(grammar=f'root ::= "{"a" * MIB}"'),
    "Grammar rules and groups": lambda: chat(grammar="root ::= " + '("a")' * 10_001),
    "Optional parts of a pattern": lambda: chat(grammar="root ::= " + "[a-z]? " * 4001),
    "Text to tokenise": lambda: post("/tokenize", content="a" * 8_000_001),
    "Questions": lambda: decide(questions=dict.fromkeys(names(1001), YES_OR_NO)),
    "Questions, OpenAI's route": lambda: post(
        "/v1/decisions", input="Hi", questions=[YES_OR_NO | {"type": "predicate", "name": n} for n in names(401)]
    ),
    "Options of a choice": lambda: decide(YES_OR_NO | {"type": "choice", "criteria": dict.fromkeys(names(256))}),
    "Options of a decision, in all": lambda: decide(
        questions={name: {"type": "choice", "criteria": dict.fromkeys(names(255), "a" * 200)} for name in names(5)}
    ),
    "Levels of a score": lambda: decide(YES_OR_NO | {"type": "score", "criteria": names(11)}),
    "Images in a decision": lambda: decide(images=[blank(28, 28)] * 9),
    "Image file": lambda: showing("file://large.png"),
    "Pixels in an image": lambda: showing(blank(8000, 8001)),
    "Pixels in a request": lambda: showing(*[blank(4000, 4000)] * 100),
    "Shape of an image": lambda: showing(blank(201, 1)),
    "Images in one of Ollama's messages": lambda: post("/api/generate", prompt="Hi", images=[""] * 1001),
    "Ollama's `options`": lambda: post("/api/generate", prompt="Hi", options=dict.fromkeys(names(1001), 1)),
    "Inputs to embed": lambda: post("/v1/embeddings", input=["a"] * 16_385),
    "Documents to rerank": lambda: post("/v1/rerank", query="a", documents=["a"] * 16_385),
    "Markdown for the page": lambda: post("/ui/markdown", texts=["a" * 200_001]),
    "Table for the page": lambda: {"url": "/ui/table", "content": b"a" * (17 << 20)},
    "Cells of a table for the page": lambda: {"url": "/ui/table", "content": b"a,b\n" * 250_001},
}
LIMITS = (ROOT / "docs/limits.md").read_text().partition("\n## ")[0]
ROW = re.compile(r"^\| (.+?) \| ([\d,]+)[^|]* \| (4\d\d) \|", re.MULTILINE)
TABLE = {name: (limit, int(status)) for name, limit, status in ROW.findall(LIMITS)}


def test_every_row_of_the_table_is_tried():
    assert list(TABLE) == list(PAST)


@pytest.mark.parametrize("name", PAST)
def test_a_request_past_a_limit_is_told_the_limit(capped, name):
    limit, status = TABLE[name]
    response = capped.http.post(**PAST[name]())
    assert response.status_code == status, response.text[:500]
    message = error if isinstance(error := response.json()["error"], str) else error["message"]
    assert re.search(rf"\b({limit}|{limit.replace(',', '')})\b", message[-500:])


LARGE = {
    "one long message": lambda: chat(messages=user("a " * 30_000_000)),
    "one long state": lambda: decide(state="a " * 30_000_000),
    "a deep state": lambda: decide(state=json.loads("[" * 200 + "]" * 200)),
    "a state of tiny values": lambda: {
        "url": "/v1/systemone",
        "content": b'{"state":[' + b"{}," * 20_000_000 + b"{}]}",
    },
    "a million messages": lambda: chat(messages=[{"role": "user"}] * 900_000),
    "a million wrong messages": lambda: chat(messages=[0] * 1_990_000),
    "a million wrong prompts": lambda: post("/v1/completions", prompt=[None] * 1_990_000),
    "a million wrong images": lambda: decide(images=[0] * 1_990_000),
    "a million wrong adapters": lambda: {"url": "/lora-adapters", "json": [0] * 1_990_000},
    "many prompts": lambda: post("/v1/completions", prompt=["a"] * 200_000),
    "many lists of tokens": lambda: post("/completion", prompt=[[1]] * 600_000),
    "a billion choices": lambda: chat(n=10**9),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_request_far_past_a_limit_is_refused_within_the_memory_cap(capped, name):
    response = capped.http.post(**LARGE[name]())
    assert response.status_code in (400, 413), response.text[:500]


def test_a_request_at_the_limits_is_served_afterwards(capped):
    nested = json.loads("[" * 127 + "]" * 127)
    request = chat(stop=["a" * 1024, *names(255)], dry_sequence_breakers=names(64), unknown=nested)
    assert capped.http.post(**request).status_code == 200


def test_a_whole_reply_ends_when_it_holds_all_the_logprobs_that_it_may(monkeypatch, tiny_model_path):
    monkeypatch.setattr("slotwise.server.tasks.generate.MAX_LOGPROBS", 30)
    with loaded("-m", tiny_model_path) as assistant:
        reply = assistant.reply("Hi", replace(greedy(99), logprobs=10), raw=True)
    assert (len(reply.samples), reply.finished.reason) == (3, "length")
