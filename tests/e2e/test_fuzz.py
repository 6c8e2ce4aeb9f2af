"""schemathesis against the server's own description of itself. FUZZ_EXAMPLES asks for a longer run."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from slotwise.server.api.app import create_app
from slotwise.server.flags.table import Settings
from tests.e2e.process import Server, eventually, user
from tests.tiny_vision import write_qwen2vl

SPEC = create_app(Settings()).openapi()
ROUTES = [(method.upper(), path) for path, methods in SPEC["paths"].items() for method in methods]
# A failure prints its request, and shrinking one through a server takes minutes.
QUICK = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 10)), phases=[Phase.generate], suppress_health_check=HealthCheck
)
QUESTION = {"name": "q", "instructions": "Good?"}
SOUND = {
    "/v1/chat/completions": {"messages": user("Hi"), "max_tokens": 2},
    "/v1/completions": {"prompt": "Hi", "max_tokens": 2},
    "/completion": {"prompt": "Hi", "n_predict": 2},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 2},
    "/v1/messages": {"messages": user("Hi"), "max_tokens": 2},
    "/v1/systemone": {"state": "Hi", "questions": {"q": QUESTION | {"type": "noul"}}},
    "/v1/decisions": {"input": "Hi", "questions": [QUESTION | {"type": "predicate"}]},
    "/v1/lessons": {"question": QUESTION | {"type": "noul"}, "examples": [{"state": "Hi", "label": True}]},
    "/api/generate": {"prompt": "Hi", "stream": False},
    "/v1/embeddings": {"input": "Hi"},
    "/v1/rerank": {"query": "Hi", "documents": ["Hello"]},
}
ODD_VALUES = [-1, 2**63, -1e308, 1e-320, "", "\0<|im_end|>", [], [[]], [2**31, -1], {}, {"": None}, [{}], True]


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    """It has no --media-hosts and no --media-path, so no made-up URL is ever opened."""
    model, projector = write_qwen2vl(tmp_path_factory.mktemp("fuzz"))
    flags = ["--chat-template", "chatml", "--metrics", "--props", "--slot-save-path", tmp_path_factory.mktemp("slots")]
    with Server("-m", model, "--mmproj", projector, "-t", 1, "-c", 256, "-n", 4, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def embedder(tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "-c", 256, "--embeddings", "--pooling", "mean") as server:
        yield server


@pytest.fixture(scope="module")
def ranker():
    with Server("-hf", "cross-encoder/ms-marco-MiniLM-L6-v2:f16", "-t", 1) as server:
        yield server


@pytest.fixture
def target(request, path):
    return request.getfixturevalue("embedder" if "embed" in path else "ranker" if "rank" in path else "generator")


@pytest.fixture(scope="module")
def schema():
    return schemathesis.openapi.from_dict(SPEC)


def check(server, response, sent):
    """A 501 is a feature that is off. In a stream, a failure comes after the 200."""
    failed = response.status_code >= 500 and response.status_code != 501
    assert not failed and '"server_error"' not in response.text, f"{sent!r}\n{response.text}\n{server.log[-2000:]}"
    if response.status_code >= 400:
        error = response.json()["error"]
        assert error if isinstance(error, str) else error["message"], sent  # Ollama's is only a text


def with_few_choices(body):
    """A thousand choices are allowed, and slow."""
    slow = [name for name in ("n", "n_cmpl") if isinstance(body.get(name), int | float) and 2 < body[name] <= 1024]
    return body | dict.fromkeys(slow, 2)


def unordered(value):
    """Libraries share equal Literals, so the order of their values depends on what was imported first."""
    if isinstance(value, dict):
        return {key: unordered(item) for key, item in value.items()}
    return sorted(map(unordered, value), key=repr) if isinstance(value, list) else value


def test_the_description_is_what_is_served_and_is_valid(generator, schema):
    assert unordered(generator.http.get("/openapi.json").json()) == unordered(SPEC)
    assert set(SOUND) <= set(SPEC["paths"])
    schema.validate()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_request_fails_the_server(target, schema, method, path):
    operation = schema[path][method]
    modes = list(GenerationMode) if method == "POST" else [GenerationMode.POSITIVE]

    @QUICK
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
    def fuzz(case):
        fields = case.body if isinstance(case.body, dict) else {}
        if fields:
            case.body = fields = with_few_choices(fields)
        check(target, case.call(base_url=target.url, timeout=60, max_redirects=0), case)
        # A body that is all made up seldom passes validation, so try its fields one by one in a sound body.
        for name, value in fields.items() if path in SOUND else ():
            check(target, target.http.post(path, json=SOUND[path] | {name: value}), {name: value})

    fuzz()
    assert target.health() == 200


@pytest.mark.parametrize("path", SOUND)
def test_no_odd_value_of_any_field_fails_the_server(target, path):
    body = SPEC["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]
    names = SPEC["components"]["schemas"].get(body.get("$ref", "").rpartition("/")[2], body)["properties"]
    # The options that all dialects share get every value on one route, and a few on the others.
    shared = SPEC["components"]["schemas"][_body_name("/completion")]["properties"] if path != "/completion" else ()
    for index, name in enumerate(names):
        for value in ODD_VALUES[index % 6 :: 6] if name in shared else ODD_VALUES:
            check(target, target.http.post(path, json=SOUND[path] | {name: value}), {name: value})
    target.post(path, **SOUND[path])


def _body_name(path):
    return SPEC["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]


def test_nothing_is_held_afterwards(generator):
    eventually(lambda: generator.http.get("/slots/pool").json()["pinned"] == 0)
    assert generator.metrics()["slotwise_failed_steps_total"] == 0
