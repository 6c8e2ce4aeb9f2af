import math

import pytest

from slotwise.server.api.dialects.ollama.messages import OllamaMessage, OllamaTool, turns_of
from slotwise.server.api.dialects.ollama.wire import keep_alive_seconds, own_name
from slotwise.server.errors import RequestError


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[(None, None), ("", None), (0, 0), ("0", 0), ("0s", 0), (1.5, 1.5), ("300", 300), ("1h30m", 5400)],
        *[("1.5m", 90), ("250ms", 0.25), (-1, math.inf), ("-1s", math.inf), ("-1", math.inf), (1e300, math.inf)],
    ],
)
def test_keep_alive(value, seconds):
    assert keep_alive_seconds(value) == seconds


@pytest.mark.parametrize("value", ["soon", "5 m", "1d", "m", "1m2", "1s" * 100, True, [], "nan"])
def test_a_bad_keep_alive_is_refused(value):
    with pytest.raises(RequestError, match="keep_alive"):
        keep_alive_seconds(value)


def test_names_lose_what_ollama_adds():
    names = ["hf.co/a/b:Q8_0", "https://huggingface.co/a/b:latest", "b:latest", "a/hf.co/b"]
    assert list(map(own_name, names)) == ["a/b:Q8_0", "a/b", "b", "a/hf.co/b"]


def test_results_are_paired_by_id_then_by_name_then_by_order():
    calls = [{"function": {"name": name}} for name in "aab"] + [{"id": "own", "function": {"name": "a"}}]
    results = [{"tool_call_id": "own"}, {"tool_name": "b"}, {}, {"tool_name": "a"}, {}]
    messages = [{"role": "Assistant", "tool_calls": calls}, *(result | {"role": "tool"} for result in results)]
    asking, *answers = turns_of(list(map(OllamaMessage.model_validate, messages)))
    ids = [call.id for call in asking.calls]
    assert len(set(ids)) == 4 and [answer.call_id for answer in answers] == ["own", ids[2], ids[0], ids[1], ""]


def test_the_schemas_of_ollamas_own_clients_become_valid():
    properties = {"a": {"type": "string, integer", "enum": None}, "b": {"type": "", "default": None}}
    function = {"name": "f", "parameters": {"type": "", "required": None, "properties": properties}}
    assert OllamaTool(function=function).as_tool().parameters == {
        "type": "object",
        "properties": {"a": {"type": ["integer", "string"]}, "b": {"default": None}},
    }
