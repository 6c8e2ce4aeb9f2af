from dataclasses import replace

import pytest

from slotwise.server.conversation import Conversation, Message, ToolCall
from slotwise.server.errors import RequestError
from slotwise.server.tasks import generate, truncation
from slotwise.server.tasks.options import Options
from slotwise.server.tasks.prompts import detokenize
from tests.server.in_process import loaded

WINDOW = 2048
SYSTEM = Message("system", "Be brief.")
TRUNCATE = Options(truncate=True)


@pytest.fixture(scope="module")
def runtime(tiny_model_path):
    with loaded("-m", tiny_model_path, "-c", WINDOW, "-np", 1) as assistant:
        yield assistant.runtime


def chat(turns):
    said = [Message(role, f"{number:04}") for number in range(turns) for role in ("user", "assistant")]
    return [SYSTEM, *said, Message("user", "last")]


def kept(runtime, messages):
    conversation, prompt = truncation.without_oldest_turns(runtime, Conversation(messages), TRUNCATE)
    assert len(prompt.tokens) < WINDOW
    return conversation.messages


def test_a_chat_that_fits_is_left_whole(runtime):
    assert kept(runtime, chat(5)) == chat(5)


def test_a_long_chat_keeps_its_newest_turns_and_is_rendered_few_times(runtime, monkeypatch):
    renderings, render = [], runtime.template.render
    monkeypatch.setattr(runtime.template, "render", lambda given: renderings.append(given) or render(given))
    messages = chat(2000)
    first, *rest = kept(runtime, messages)
    assert len(renderings) <= 12
    assert first == SYSTEM and rest[0].role == "user" and rest == messages[-len(rest) :]
    assert WINDOW // 2 < len(runtime.template.tokenizer.tokenize(render(renderings[-1]))) <= WINDOW * 7 // 8


def test_the_cut_stays_put_for_several_turns(runtime):
    assert len({kept(runtime, chat(turns))[1] for turns in range(200, 216)}) <= 5


def test_a_later_system_message_stays(runtime):
    messages = chat(200)
    messages.insert(5, Message("system", "Be kind."))
    assert kept(runtime, messages)[:2] == [SYSTEM, messages[5]]


def test_an_agent_keeps_its_task_and_whole_rounds(runtime):
    messages = chat(2)
    for number in map(str, range(100)):
        call = Message("assistant", tool_calls=(ToolCall(number, "look", "{}"),))
        messages += [call, Message("tool", "seen", tool_call_id=number)]
    first, task, *rounds = kept(runtime, messages)
    assert (first, task.content) == (SYSTEM, "last")
    assert rounds[0].tool_calls and rounds == messages[-len(rounds) :]


def test_one_overlong_message_loses_its_start_only_with_a_context_shift(runtime):
    conversation = Conversation([SYSTEM, Message("user", "a" * WINDOW + "the end")])
    with pytest.raises(RequestError, match="exceeds the available context"):
        generate._chat_generation(runtime, conversation, TRUNCATE)
    shifting = replace(TRUNCATE, context_shift=True)
    tokens = generate._chat_generation(runtime, conversation, shifting).requests[0].prompt.tokens
    text = detokenize(runtime, tokens)
    assert len(tokens) == WINDOW * 7 // 8 and "brief" in text and "end" in text
    wordy = Conversation([Message("system", "a" * WINDOW), Message("user", "hello")])
    with pytest.raises(RequestError, match="exceeds the available context"):
        generate._chat_generation(runtime, wordy, shifting)
