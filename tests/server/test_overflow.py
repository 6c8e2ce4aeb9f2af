import pytest

from slotwise.server.conversation import Conversation, Message, Tool, ToolCall
from slotwise.server.errors import RequestError
from slotwise.server.tasks.prompts import chat_length, chat_prompt, raw_prompt
from tests.e2e.test_memory_kinds import hybrid
from tests.server.in_process import loaded

HELLO = Message("user", "Hello")
CALL = Message("assistant", tool_calls=(ToolCall("a", "a", "[" + "[]," * 100_000 + "1]"),))


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    with loaded("-m", hybrid(tmp_path_factory.mktemp("hybrid") / "model.gguf")) as assistant:
        yield assistant.runtime


@pytest.fixture
def tokenised(runtime, monkeypatch):
    """The length of each text that reaches the engine's tokeniser."""
    lengths, call = [], runtime.vocabulary._call_engine
    monkeypatch.setattr(
        runtime.vocabulary, "_call_engine", lambda data, *flags: lengths.append(len(data)) or call(data, *flags)
    )
    monkeypatch.setattr(runtime.vocabulary, "longest_piece", 1000)  # or the length alone would refuse these
    return lengths


@pytest.mark.parametrize(
    "conversation",
    [
        Conversation([HELLO] * 20_000),
        Conversation([Message("user", "word " * 500_000)]),
        Conversation([Message("user", "<|im_end|>" * 100_000)]),
        Conversation([HELLO, CALL]),
        Conversation([HELLO], tools=tuple(Tool(f"tool{number}", "Does a thing.") for number in range(20_000))),
    ],
)
def test_a_prompt_far_past_the_window_is_refused_after_its_start(runtime, tokenised, conversation):
    with pytest.raises(RequestError, match="at least") as refusal:
        chat_prompt(runtime, conversation)
    assert refusal.value.details["n_prompt_tokens"] > refusal.value.details["n_ctx"] == runtime.limits.window
    assert sum(tokenised) < 100_000


def test_so_is_a_raw_prompt_but_a_count_is_exact(runtime, tokenised):
    with pytest.raises(RequestError, match="at least"):
        raw_prompt(runtime, ["word " * 500_000])
    assert sum(tokenised) < 100_000
    short, long = (chat_length(runtime, Conversation([Message("user", "a" * count)])) for count in (1, 300_001))
    assert long - short == 300_000


def test_checkpoints_are_placed_without_tokenising_a_message_again(runtime, tokenised):
    prompt = chat_prompt(runtime, Conversation([HELLO, Message("assistant", "Hi"), Message("user", "x" * 2000)]))
    edit = prompt.tokens.tokens.index(runtime.vocabulary.tokenize("x")[0])
    assert sum(tokenised) < 2500 and any(edit - 3 <= point < edit for point in prompt.checkpoints)
