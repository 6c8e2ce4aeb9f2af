import json
import random
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from llguidance import LLMatcher

from benchmarks.check_templates import ASKED, BYTES, FORECAST, accepts, load, plan_for, split, survey, written
from slotwise.server.conversation import Tool
from slotwise.server.errors import RequestError
from slotwise.server.parsers.parts import CallArguments, CallStart, Text
from slotwise.server.templates.template import CHATML

QWEN, CODER, LLAMA = "Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder", "meta-llama-Llama-3.1-8B-Instruct"
GEMMA, LFM, OSS = "google-gemma-4-31B-it", "LFM2.5-VL", "openai-gpt-oss-120b"
STYLES = [QWEN, CODER, LLAMA, GEMMA, LFM, OSS, "GLM-4.7-Flash", "deepseek-ai-DeepSeek-V3.2", "Kimi-K3"]
OSLO = ("get_forecast", {"city": "Oslo", "days": 3})
REQUIRED = replace(ASKED, tool_choice="required", thinking=False)

RICH = {
    "type": "object",
    "$defs": {
        "node": {
            "type": "object",
            "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 5}, "next": {"$ref": "#/$defs/node"}},
            "required": ["n"],
        }
    },
    "properties": {
        "text": {"type": "string"},
        "code": {"type": "string", "pattern": r"^\d{2}/[a-c]$"},
        "short": {"type": "string", "minLength": 1, "maxLength": 3},
        "mode": {"enum": ["a", "ab", 3, None]},
        "maybe": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "either": {"type": ["string", "null"]},
        "tree": {"$ref": "#/$defs/node"},
        "list": {"type": "array", "items": {"enum": ["x", "y"]}, "minItems": 1, "maxItems": 2},
        "counts": {"type": "object", "additionalProperties": {"type": "boolean"}},
        "anything": {},
    },
    "required": ["text", "code", "mode", "tree", "list"],
}


def test_the_shipped_templates_round_trip_or_are_listed_in_the_docs(engine_source):
    rows = list(survey(engine_source / "models" / "templates", every_cut=False))
    failures = {name for name, _, problem in rows if problem}
    docs = (Path(__file__).parents[3] / "docs" / "tools.md").read_text()
    listed = {name for name, *_ in rows if f"| `{name}` |" in docs}
    assert len(rows) - len(failures) >= 65
    assert failures == listed


def wander(grammar, rng):
    """A random text of a grammar, from a writer that is fond of whatever ends a string or a tag."""
    matcher, text = LLMatcher(BYTES, grammar, log_level=0), bytearray()
    endings = ["</parameter>", "</arg_value>", '<|"|>', "</｜DSML｜parameter>", "<|close|>argument<|sep|>"]  # noqa: RUF001
    while True:
        ending = list(rng.choice(endings).encode())
        if rng.random() < 0.5 and matcher.validate_tokens(ending) == len(ending):
            chosen = ending
        else:
            mask = matcher.compute_logit_bias()
            allowed = [token for token in range(257) if mask[token]]
            closers = [token for token in allowed if token == 256 or chr(token) in "\"'}]):=,<\n"]
            chosen = [rng.choice(closers if closers and rng.random() < 0.4 else allowed)]
        if chosen == [256]:
            return text.decode()
        assert matcher.consume_tokens(chosen), matcher.get_error()
        text += bytes(chosen)


@pytest.mark.parametrize("name", STYLES)
def test_whatever_the_grammar_allows_parses_to_valid_arguments(shipped, name):
    plan = plan_for(shipped(name), replace(REQUIRED, tools=(Tool("rich", "", RICH), Tool("bare"))))
    rng, validator = random.Random(0), jsonschema.Draft202012Validator(RICH)
    for _ in range(12):
        text = wander(plan.grammar, rng)
        _, prose, calls = split(plan, text)
        assert calls and not prose, text
        for tool, arguments in calls:
            assert validator.is_valid(arguments) if tool == "rich" else arguments == {}, text


@pytest.mark.parametrize("name", STYLES)
def test_tool_choice_is_enforced(shipped, name):
    template = shipped(name)
    one, other, two = (written(template, calls) for calls in ([OSLO], [("get", {})], [OSLO, OSLO]))

    def allowed(**changes):
        grammar = plan_for(template, replace(REQUIRED, **changes)).grammar
        return [text for text in ("Hello", one, other, two) if accepts(grammar, text)]

    parallel = template.renderer(ASKED).calls.between is not None
    assert allowed(tool_choice="none") == ["Hello"]
    assert allowed(named_tool="get") == [other]
    assert "Hello" not in allowed() and one in allowed()
    if parallel:
        assert two in allowed()
        assert allowed(parallel_tool_calls=False) == [one, other]


@pytest.mark.parametrize("name", STYLES)
def test_a_schema_beside_tools_allows_an_answer_or_a_call(shipped, name):
    template = shipped(name)
    schema = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
    plan = plan_for(template, replace(ASKED, thinking=False), schema)
    # Where a call is bare JSON too, the answer shares its layout.
    answer = '{"note": "<tool_call> [x]"}' if "Llama-3" in name else '{"note":"<tool_call> [x]"}'
    call = written(template, [OSLO])
    header = template.renderer(ASKED).channels.answer
    assert accepts(plan.grammar, header + answer) and accepts(plan.grammar, call) and not plan.triggers
    assert not accepts(plan.grammar, header + answer.replace('"<tool_call> [x]"', "1"))
    assert split(plan, header + answer) == ("", answer, [])
    assert split(plan, call) == ("", "", [OSLO])


@pytest.mark.parametrize("name", [QWEN, CODER, GEMMA, LFM, "GLM-4.7-Flash"])
def test_a_long_string_streams_before_the_call_ends(shipped, name):
    template = shipped(name)
    city = 'line one\n  "two" \\ three'
    text = written(template, [("get_forecast", {"city": city, "days": 3})])
    plan = plan_for(template, replace(ASKED, thinking=False))
    parts = plan.splitter().feed("Let me see.\n\n" + text[: text.index("one") + 3])
    assert parts[0] == Text("Let me see.") and isinstance(parts[1], CallStart)
    assert parts[2:] == [CallArguments(0, '{"city": "line one')]
    if name != LFM:  # whose template does not escape what it writes
        assert split(plan, text)[2] == [("get_forecast", {"city": city, "days": 3})]


@pytest.mark.parametrize("name", STYLES)
def test_a_reply_cut_short_never_looks_like_a_different_call(shipped, name):
    template = shipped(name)
    text, plan = written(template, [OSLO]), plan_for(template, replace(ASKED, thinking=False))
    for cut in range(len(text)):
        splitter = plan.splitter()
        parts = splitter.feed(text[:cut]) + splitter.finish()
        arguments = "".join(part.text for part in parts if isinstance(part, CallArguments))
        if arguments.endswith("}"):
            assert json.loads(arguments) == OSLO[1]
    assert split(plan, [text]) == ("", "", [OSLO])


def test_arguments_may_come_in_any_order_but_once(shipped):
    grammar = plan_for(shipped(CODER), ASKED).grammar
    text = written(shipped(CODER), [("get_forecast", {"zip": "1", "days": 3, "city": "Oslo"})])
    assert accepts(grammar, text)
    assert not accepts(grammar, text.replace("=zip>", "=city>"))


def test_python_spellings_become_json(shipped):
    text = r"""<|tool_call_start|>[get_forecast(city='it\'s "here"\n', days=3, hourly=False)]<|tool_call_end|>"""
    plan = plan_for(shipped(LFM), ASKED)
    assert accepts(plan.grammar, text)
    assert split(plan, text)[2] == [("get_forecast", {"city": 'it\'s "here"\n', "days": 3, "hourly": False})]


def test_json_in_prose_is_not_a_call(shipped):
    text = 'Try {"name": "Ada", "parameters": {}} or {"name": "getter"}.\n'
    assert split(plan_for(shipped(LLAMA), ASKED), text) == ("", text, [])


def test_gpt_oss_calls_as_the_model_writes_them(shipped):
    call = '<|channel|>commentary to=functions.get_forecast <|constrain|>json<|message|>{"city":"Oslo","days":3}'
    start = "<|end|><|start|>assistant"
    reply = f"<|channel|>analysis<|message|>Hm.{start}<|channel|>commentary<|message|>On it.{start}{call}"
    plan = plan_for(shipped(OSS), ASKED)
    assert split(plan, reply) == ("Hm.", "On it.", [OSLO])
    assert call.startswith(plan.triggers) and accepts(plan.grammar, call)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"named_tool": "absent"}, "not among the tools"),
        ({"tools": (), "tool_choice": "required"}, "no tools"),
        ({"tools": (Tool(""),)}, "tool name"),
        ({"tools": (Tool("a", "", {"properties": {"x": {"enum": 5}}}),)}, "tool 'a'.*\"enum\" is not valid"),
    ],
)
def test_bad_tools_are_refused(shipped, changes, message):
    with pytest.raises(RequestError, match=message):
        plan_for(shipped(GEMMA), replace(ASKED, **changes))


def test_a_template_without_tools_teaches_the_generic_format():
    template = load(CHATML)
    prompt, text = template.render(ASKED), written(template, [OSLO])
    assert FORECAST.description in prompt and '<tool_call>\n{"name": "tool_name"' in prompt
    assert FORECAST.description in template.preamble(ASKED)
    assert split(plan_for(template, ASKED), text) == ("", "", [OSLO])
    assert "tool" not in template.render(replace(ASKED, tool_choice="none"))
