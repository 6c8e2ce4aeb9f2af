"""The formats through a real process. Random weights show that the grammar alone keeps a reply in shape."""

import json

import pytest

from tests.e2e.process import Server, user
from tests.tiny_models import write_llama

PARAMETERS = {"properties": {"room": {"enum": ["hall", "attic"]}, "loud": {"type": "boolean"}}, "required": ["room"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("ring", "mute")]
HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|call|>", "<|return|>"]


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("openai-gpt-oss-120b", HARMONY),
        ("google-gemma-4-31B-it", ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"]),
        ("Qwen3.5-4B", ["<think>", "</think>", "<tool_call>", "</tool_call>"]),
    ],
)
def test_a_named_call_is_made_and_its_result_goes_back(engine_source, tmp_path, name, tokens):
    model = write_llama(tmp_path / "model.gguf", extra_tokens=tokens)
    template = engine_source / "models" / "templates" / f"{name}.jinja"
    with Server("-m", model, "-t", 1, "--chat-template-file", template, "--reasoning-budget", 4) as server:
        ask = {"model": "any", "tools": TOOLS, "seed": 1, "max_tokens": 300}
        named = {"type": "function", "function": {"name": "mute"}}
        choice = server.openai.chat.completions.create(messages=user("Use ring."), tool_choice=named, **ask).choices[0]
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "mute") and not choice.message.content
        assert json.loads(call.function.arguments)["room"] in ("hall", "attic")

        result = {"role": "tool", "tool_call_id": call.id, "content": "Muted."}
        messages = [*user("Use ring."), choice.message.model_dump(exclude_none=True), result]
        schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["done", "failed"]}}}
        answer = server.openai.chat.completions.create(
            messages=messages, tool_choice="none", response_format=schema, **ask
        )
        assert json.loads(answer.choices[0].message.content) in ("done", "failed")
