from dataclasses import replace

import pytest

from benchmarks.check_templates import accepts, load, plan_for, split
from slotwise.server.conversation import Conversation, Message
from slotwise.server.errors import RequestError
from slotwise.server.parsers.parts import Reasoning, Text
from slotwise.server.templates.template import CHATML, Defaults

HELLO = Conversation([Message("user", "Hello")])
QWEN3, R1 = "Qwen-Qwen3-0.6B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"
REPLY = "<think>\nA <b>.\n</think>\n\nOne </think> two\n"


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (QWEN3, "<think>\nHm, so.\n</think>\n\nYes."),
        (R1, "Hm, so.\n</think>\n\nYes."),
        ("GLM-4.6", "\n<think>Hm, so.</think>\nYes."),
        ("ByteDance-Seed-OSS", "<seed:think>Hm, so.</seed:think>Yes."),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]Hm, so.[/THINK]Yes."),
        ("google-gemma-4-31B-it", "<|channel>thought\nHm, so.\n<channel|>Yes."),
        ("Cohere2MoE", "Hm, so.<|END_THINKING|><|START_TEXT|>Yes.<|END_TEXT|>"),
        ("muse-spark", " to=self<|message|>Hm, so.<|eom|><|start|>assistant to=user<|message|>Yes."),
        ("upstage-Solar-Open-100B", "<|think|>Hm, so.<|end|><|begin|>assistant<|content|>Yes."),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>Hm, so.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        ),
    ],
)
def test_reasoning_is_split_off_however_it_arrives(shipped, name, reply):
    plan = plan_for(shipped(name), HELLO)
    for pieces in (reply, *((reply[:cut], reply[cut:]) for cut in range(len(reply)))):
        assert split(plan, pieces) == ("Hm, so.", "Yes.", [])
    assert plan.reasoning.already_open == (plan.reasoning.open not in reply)
    constrained = plan_for(shipped(name), HELLO, {"const": "x"})
    assert accepts(constrained.grammar, reply.partition(plan.reasoning.close)[2].replace("Yes.", '"x"'))


@pytest.mark.parametrize("answer", ['{"a": ["<|END_TEXT|>\\"}"]}', '"<|END_TEXT|>"', "12"])
def test_a_json_answer_keeps_the_tags_in_its_strings(shipped, answer):
    plan = plan_for(shipped("Cohere2MoE"), HELLO, {})
    assert split(plan, f"Hm<|END_THINKING|><|START_TEXT|>{answer}<|END_TEXT|>") == ("Hm", answer, [])


def test_reasoning_and_text_are_not_held_back(shipped):
    splitter = plan_for(shipped(QWEN3), HELLO).splitter()
    assert splitter.feed("<think>So") == [Reasoning("So")]
    assert splitter.feed("</think>Yes <") == [Text("Yes <")]
    assert plan_for(load(CHATML), HELLO).splitter().feed(" <think>") == [Text(" <think>")]


@pytest.mark.parametrize(
    ("style", "expected"),
    [("deepseek", ("A <b>.", "One </think> two\n")), ("none", ("", REPLY)), ("deepseek-legacy", ("A <b>.", REPLY))],
)
def test_reasoning_formats(shipped, style, expected):
    template = shipped(QWEN3)
    assert split(template.reply_plan(HELLO, template.render(HELLO), None, style), REPLY)[:2] == expected
    assert (
        split(plan_for(load(template.source, defaults=Defaults(reasoning_format=style)), HELLO), REPLY)[:2] == expected
    )


def test_an_unknown_reasoning_format_is_refused(shipped):
    with pytest.raises(RequestError, match="reasoning_format"):
        shipped(QWEN3).reply_plan(HELLO, "", None, "loud")


@pytest.mark.parametrize("name", [QWEN3, R1, "GLM-4.7-Flash", "google-gemma-4-31B-it", "openai-gpt-oss-120b"])
def test_thinking_can_be_turned_off_by_flag_field_or_variable(shipped, name):
    template = shipped(name)
    quiet = load(template.source, defaults=Defaults(thinking=False))
    assert plan_for(template, HELLO).reasoning and plan_for(quiet, replace(HELLO, thinking=True)).reasoning
    assert plan_for(quiet, HELLO).reasoning is None
    assert plan_for(template, replace(HELLO, thinking=False)).reasoning is None
    assert plan_for(template, replace(HELLO, variables={"enable_thinking": False})).reasoning is None


def test_earlier_reasoning_is_kept_unless_the_flag_says_not_to(shipped):
    template = shipped("GLM-4.7-Flash")
    later = Conversation([*HELLO.messages, Message("assistant", "Hi", reasoning="PONDER"), *HELLO.messages])
    assert template.capabilities["supports_preserve_reasoning"] and "PONDER" in template.render(later)
    assert "PONDER" not in load(template.source, defaults=Defaults(preserve_reasoning=False)).render(later)


@pytest.mark.parametrize(
    ("name", "begun", "ending", "thinking"),
    [
        (R1, Message("assistant", "It is"), "<think>\n</think>It is", False),
        (R1, Message("assistant", reasoning="Let me"), "<think>\nLet me", True),
        (QWEN3, Message("assistant", "<think>Let me"), "assistant\n<think>Let me", True),
        (QWEN3, Message("assistant", "It is", reasoning="Hm"), "assistant\n<think>Hm</think>It is", False),
        ("openai-gpt-oss-120b", Message("assistant", "It is"), "assistant<|channel|>final<|message|>It is", False),
    ],
)
def test_a_begun_reply_continues_where_it_broke_off(shipped, name, begun, ending, thinking):
    conversation = Conversation([*HELLO.messages, begun], continues=True)
    assert shipped(name).render(conversation).endswith(ending)
    assert split(plan_for(shipped(name), conversation), " so")[:2] == (("so", "") if thinking else ("", " so"))


def test_replies_can_be_left_unparsed(shipped):
    template = load(shipped(QWEN3).source, defaults=Defaults(parse_replies=False))
    assert split(plan_for(template, HELLO), REPLY) == ("", REPLY, [])
