from dataclasses import replace

import pytest

from benchmarks.check_templates import ASKED, QUESTION, calling, load
from slotwise.server.conversation import IMAGE_MARK, Conversation, Message, ToolCall
from slotwise.server.errors import RequestError
from slotwise.server.templates import sandbox
from slotwise.server.templates.jinja import compile_template
from slotwise.server.templates.template import CHATML, Defaults

TYPED = "{% for m in messages %}{{ m.role }}:{% for part in m.content %}{{ part.text }}{% endfor %};{% endfor %}"
TWO_CALLS = calling([("get", {}), ("get_forecast", {"city": "Oslo"})])
RESULTS = [Message("tool", f"RESULT{n}", tool_call_id=f"call0000{n}") for n in (1, 0)]


def in_order(text, *pieces):
    for piece in pieces:
        _, found, text = text.partition(piece)
        assert found, piece


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "google-gemma-2-2b-it", "openai-gpt-oss-120b", "Qwen-Qwen3-0.6B"])
def test_system_messages_stay_in_place(shipped, name):
    roles = ("system", "system", "user", "assistant", "system", "user")
    prompt = shipped(name).render(Conversation([Message(role, f"TEXT{n}") for n, role in enumerate(roles)]))
    in_order(prompt, *(f"TEXT{n}" for n in range(6)))


@pytest.mark.parametrize("name", ["meta-llama-Llama-3.1-8B-Instruct", "openai-gpt-oss-120b"])
def test_parallel_calls_take_turns_where_the_template_allows_one(shipped, name):
    prompt = shipped(name).render(replace(ASKED, messages=[QUESTION, TWO_CALLS, *RESULTS]))
    in_order(prompt.rpartition(QUESTION.content)[2], "Oslo", "RESULT1", "get", "RESULT0")


def test_results_become_the_users_turn_where_there_is_no_tool_role(shipped):
    messages = [QUESTION, TWO_CALLS, *RESULTS, Message("user", "Thanks")]
    prompt = shipped("google-gemma-2-2b-it").render(replace(ASKED, messages=messages))
    in_order(prompt, "model\n<tool_call>", "Oslo", "user\n<tool_response>\nRESULT1", "RESULT0", "Thanks")


@pytest.mark.parametrize("name", ["mistralai-Mistral-Nemo-Instruct-2407", "openai-gpt-oss-120b", "Qwen3-Coder"])
@pytest.mark.parametrize("arguments", ["", "{", "[1]", '{"a": "\\udc01"}'])
def test_any_earlier_call_can_be_rendered(shipped, name, arguments):
    call = Message("assistant", "Wait.", reasoning="Hm", tool_calls=(ToolCall("toolu_0123456789", "get", arguments),))
    result = Message("tool", "RESULT", tool_call_id="toolu_0123456789")
    prompt = shipped(name).render(replace(ASKED, messages=[QUESTION, call, result]))
    assert "RESULT" in prompt and IMAGE_MARK not in prompt
    assert ("\ufffd" in prompt) == ("udc01" in arguments)


@pytest.mark.parametrize("source", [CHATML, TYPED])
def test_images_keep_their_places(source):
    messages = [Message("user", f"a{IMAGE_MARK}b"), TWO_CALLS, Message("tool", f"c{IMAGE_MARK}d")]
    in_order(load(source).render(replace(ASKED, messages=messages)), f"a{IMAGE_MARK}b", f"c{IMAGE_MARK}d")


def test_a_requests_variables_take_precedence_over_the_flags():
    template = load("{{ a }}{{ b }} {{ reasoning_effort }}", defaults=Defaults({"a": 1, "b": 2}, None, "low"))
    assert template.render(Conversation([QUESTION])) == "12 low"
    assert template.render(Conversation([QUESTION], variables={"b": 3}, reasoning_effort="high")) == "13 high"


def test_a_templates_complaint_is_the_clients_error(shipped):
    with pytest.raises(RequestError, match="Unsupported tool_call_format"):
        shipped("IFM-K2-Horizon").render(replace(ASKED, variables={"tool_call_format": "morse"}))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages.__class__.mro() }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "seconds"),
        ("{% macro f(n) %}{% if n %}{{ f(n-1) }}{{ f(n-1) }}{% endif %}{% endmacro %}{{ f(60) }}", "seconds"),
        ("{% set n = namespace(s='x') %}{% for a in range(30) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "characters"),
        ("{% for a in range(200) %}{{ 'x' * 100 }}{% endfor %}", "characters"),
        ("{{ 'x' * 99999 }}", "characters"),
        ("{{ 9 ** 99999 }}", "bits"),
        ("{{ 'x'.ljust(99999) }}", "unsafe"),
    ],
)
def test_a_runaway_template_is_stopped(monkeypatch, source, message):
    monkeypatch.setattr(sandbox, "SECONDS", 0.05 if message == "seconds" else 5)
    monkeypatch.setattr(sandbox, "LONGEST", 10_000)
    with pytest.raises(Exception, match=message):
        compile_template(source).render(messages=[])
