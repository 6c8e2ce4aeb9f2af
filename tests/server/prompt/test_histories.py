from dataclasses import replace

import pytest

from benchmarks import histories
from benchmarks.check_templates import QUESTION, chat_templates, load
from slotwise.server.conversation import Conversation, Message, Tool, ToolCall
from slotwise.server.templates.template import ChatTemplate
from slotwise.server.templates.tokenizer import PromptTokenizer

MINISTRAL, GEMMA, OSS = "mistralai-Ministral-3-14B-Reasoning-2512", "google-gemma-2-2b-it", "openai-gpt-oss-120b"
THREE_LEVELS = (
    "{% set level = reasoning_effort | default('medium') %}"
    "{% if level not in ('low', 'medium', 'xhigh') %}{{ raise_exception('no') }}{% endif %}{{ level }}"
)


def test_every_template_writes_every_text_of_the_common_histories(engine_source):
    templates = chat_templates(engine_source / "models" / "templates")
    faults = [
        (name, shape, fault)
        for name, template in templates.items()
        for shape, fault in histories.faults(template, histories.COMMON)
        if fault
    ]
    assert len(templates) > 70 and faults == []


@pytest.mark.parametrize("name", [MINISTRAL, GEMMA])
@pytest.mark.parametrize("shape", ["UU", "UCRU", "UCU", "AUAU", "UEU", "UCRRU", "UORRU"])
def test_a_mended_history_starts_as_the_shorter_one_did(shipped, name, shape):
    assert histories.keeps_prefix(shipped(name), shape, tools=True)


def test_a_bridge_keeps_the_whole_of_the_earlier_prompt(shipped):
    earlier, later = (shipped(MINISTRAL).render(histories.conversation(shape, True)) for shape in ("UCR", "UCRU"))
    assert later == f"{earlier} </s>[INST]ZQ3X[/INST]"


def test_a_template_that_takes_a_history_gets_it_unchanged():
    template = load("{% for m in messages %}{{ m.role[0] }}{{ m.content }}{{ m.tool_calls or '' }}{% endfor %}")
    assert template.render(histories.conversation("AUUEAR", False)) == "aZQ0XuZQ1XuZQ2XaaZQ3XtZQ4X"


@pytest.mark.parametrize("name", [MINISTRAL, OSS, "Qwen3-Coder"])
def test_calls_in_a_message_each_keep_their_results(shipped, name):
    prompt = shipped(name).render(histories.conversation("UCCRR", False))
    assert prompt.index("ZQ3X") < prompt.index("ZQ4X") and "no result" not in prompt


def test_each_result_is_named_after_its_own_call(shipped):
    messages = [QUESTION]
    for name in ("first", "second"):
        messages += [Message("assistant", tool_calls=(ToolCall("0", name, "{}"),)), Message("tool", tool_call_id="0")]
    prompt = shipped("google-gemma-4-31B-it").render(Conversation(messages))
    assert prompt.count("response:first") == prompt.count("response:second") == 1


@pytest.mark.parametrize(
    ("asked", "given"), [("minimal", "low"), ("low", "low"), ("high", "xhigh"), ("max", "xhigh"), ("auto", "medium")]
)
def test_an_effort_becomes_the_nearest_level(asked, given):
    template = load(THREE_LEVELS)
    assert template.render(Conversation([QUESTION], reasoning_effort=asked)) == given
    assert template.render(Conversation([QUESTION], variables={"reasoning_effort": asked})) == given


@pytest.mark.parametrize(
    ("name", "asked", "written"),
    [
        ("muse-spark", "xhigh", "strength: 256"),
        ("Kimi-K3", "minimal", "thinking_effort=low"),
        ("tencent-Hy3", "no_think", "reasoning_effort:no_think"),
        (OSS, "low", "Reasoning: low"),
    ],
)
def test_the_efforts_of_shipped_templates(shipped, name, asked, written):
    assert written in shipped(name).render(Conversation([QUESTION], reasoning_effort=asked))


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        (OSS, {"type": "integer", "enum": [1, 2], "default": 1}),
        ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", {"type": ["string", "null"]}),
        ("GigaChat3-10B-A1.8B", True),
        ("IFM-K2-Horizon", {"type": "object", "required": ["x"]}),
    ],
)
def test_a_schema_that_trips_the_template_goes_into_the_description(shipped, name, schema):
    odd = Tool("odd", "", {"type": "object", "properties": {"value": schema}})
    prompt = shipped(name).render(Conversation([QUESTION], tools=(histories.LOOK, odd)))
    assert prompt.count("follow this JSON Schema") == 1 and "value" in prompt


def test_a_reply_that_was_left_unparsed_can_be_sent_back(shipped, vocabulary_of):
    vocabulary, source = vocabulary_of("qwen2"), shipped(OSS).source
    tag = vocabulary.special["[PAD151646]"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vocabulary.special, "<|channel|>", tag)
        template = ChatTemplate(source, PromptTokenizer(vocabulary, source))
    assert "ZQ" in template.render(Conversation([Message("assistant", "<|channel|>final<|message|>ZQ")]))


def test_translategemma_takes_its_languages_from_the_variables(shipped):
    asked = replace(Conversation([QUESTION]), variables={"source_lang_code": "de", "target_lang_code": "fr"})
    assert "German text into French" in shipped("google-translategemma-4b-it").render(asked)
