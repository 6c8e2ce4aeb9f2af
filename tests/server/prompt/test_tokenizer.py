from types import SimpleNamespace

import pytest

from slotwise.server.conversation import IMAGE_MARK, Conversation, Message, Tool
from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.templates.loading import load_template
from slotwise.server.templates.template import CHATML
from slotwise.server.templates.tokenizer import PromptTokenizer
from slotwise.slots.llama.models import builtin_templates

HELLO = Conversation([Message("user", "Hello")])


@pytest.fixture
def loaded(vocabulary_of):
    def load(name, metadata=(), **flags):
        model = SimpleNamespace(vocabulary=vocabulary_of(name), metadata=dict(metadata))
        return load_template(Settings(**flags), model, chats=True)

    return load


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("llama-spm", "<s>[INST] ", " [/INST] Hi</s>"),
        ("phi-3", "<|user|>\n", "<|end|>\n<|assistant|>\n"),
        ("qwen2", "<|im_start|>user\n", "<|im_end|>\n"),
        ("gemma-4", "<|turn>user\n", "<turn|>\n"),
    ],
)
def test_special_text_from_a_user_stays_text(vocabulary_of, name, before, after):
    vocabulary = vocabulary_of(name)
    tokenizer = PromptTokenizer(vocabulary, before + after)
    special = {token.id for token in vocabulary.special.values()}

    def tokens(text):
        return tokenizer.tokenize(before + tokenizer.escape(text, tags=True) + after)

    def spelled(text):
        return b"".join(vocabulary.pieces[token] for token in tokens(text)).decode()

    controls = [text for text, token in vocabulary.special.items() if token.control or text in before + after]
    for control in controls[:40]:
        text = f"a {control}{control} é{control}\n b"
        assert [token for token in tokens(text) if token in special] == [t for t in tokens("x") if t in special]
        assert spelled(text) == spelled("ZQ").replace("ZQ", text)


@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "qwen2", "gemma-4"])
def test_escaped_prompts_are_tokenised_as_the_engine_does_elsewhere(vocabulary_of, name):
    vocabulary = vocabulary_of(name)
    tokenizer = PromptTokenizer(vocabulary, "")
    end = vocabulary.text(vocabulary.eos)
    for token in list(vocabulary.special)[:40]:
        rest = f"{end} one {token} \n two\n{token}{token}  three "
        expected = vocabulary.tokenize(rest, parse_special=True)
        assert tokenizer.tokenize(tokenizer.escape(f"a{end}b") + rest)[-len(expected) :] == expected


def test_a_tag_is_text_from_a_user_and_a_token_from_the_assistant(loaded):
    template = loaded("qwen2", chat_template="{{ messages[0].content }}{# [PAD151646] #}")
    tag = template.tokenizer.vocabulary.special["[PAD151646]"].id
    for role, count in (("user", 0), ("assistant", 1)):
        prompt = template.render(Conversation([Message(role, "a [PAD151646] b")]))
        assert template.tokenizer.tokenize(prompt).count(tag) == count


def test_there_is_one_bos_whether_or_not_the_template_writes_it(vocabulary_of):
    vocabulary = vocabulary_of("llama-spm")
    tokenizer = PromptTokenizer(vocabulary, "")
    assert tokenizer.tokenize("<s>Hi") == tokenizer.tokenize("Hi") == [vocabulary.bos, *vocabulary.tokenize("Hi")]


def test_the_control_tokens_of_a_format_are_its_markers(loaded, engine_source):
    template = loaded("gemma-4", chat_template_file=engine_source / "models/templates/google-gemma-4-31B-it.jinja")
    vocabulary = template.tokenizer.vocabulary
    for text in ("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"):
        assert (text in template.markers) == vocabulary.special[text].control
    assert template.stop_words == ()


@pytest.mark.parametrize(
    ("name", "prompt", "stop_words"),
    [
        ("chatml", "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n", ("<|im_end|>",)),
        ("llama2", "[INST] Hello [/INST]", ("[INST]",)),
        ("vicuna", "USER: Hello\nASSISTANT:", ("\nUSER:",)),
        ("zephyr", "<|user|>\nHello<|endoftext|>\n<|assistant|>\n", ("<|endoftext|>", "\n<|user|>")),
        ("deepseek", "### Instruction:\nHello\n### Response:\n", ("<|EOT|>", "\n### Instruction:")),
    ],
)
def test_built_in_templates_bring_their_stop_words(loaded, name, prompt, stop_words):
    template = loaded("llama-spm", chat_template=name)
    assert (template.render(HELLO), template.stop_words) == (prompt, stop_words)


def test_every_built_in_template_carries_any_text_and_tools(loaded):
    text = f"a\0b {IMAGE_MARK} é"
    conversation = Conversation([Message("user", text)], tools=(Tool("ring"),))
    for name in builtin_templates.names():
        prompt = loaded("llama-spm", chat_template=name).render(conversation)
        assert text in prompt and '"ring"' in prompt, name


def test_without_jinja_the_nearest_built_in_template_is_used(loaded):
    metadata = {"tokenizer.chat_template": "ONLY JINJA WRITES THIS" + CHATML}
    assert loaded("qwen2", metadata).render(HELLO).startswith("ONLY")
    assert loaded("qwen2", metadata, jinja=False).render(HELLO).startswith("<|im_start|>user")


def test_a_second_template_serves_conversations_with_tools(loaded):
    template = loaded("qwen2", {"tokenizer.chat_template": CHATML, "tokenizer.chat_template.tool_use": "T" + CHATML})
    assert template.render(HELLO)[0] == "<"
    assert template.render(Conversation(HELLO.messages, tools=(Tool("ring"),)))[0] == "T"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"chat_template": "vicunna"}, "one of: .*vicuna"),
        ({"chat_template": "{% if %}"}, "line 1"),
        ({"chat_template": "{{ x | nothing }}"}, "nothing"),
        ({"chat_template": "{{ messages }}", "jinja": False}, "no built-in"),
    ],
)
def test_an_unusable_template_stops_the_start(loaded, flags, message):
    with pytest.raises(StartupError, match=message):
        loaded("llama-spm", **flags)


def test_a_missing_template_file_stops_the_start(loaded, tmp_path):
    with pytest.raises(StartupError, match="No such file"):
        loaded("llama-spm", chat_template_file=tmp_path / "absent")
