"""The requests that `compatibility` sends: a plain one for each route, and then one for each field or unusual value."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    route: str  # a method and a path
    label: str = "plain"
    body: Any = None
    server: str = "chat"


def each(**fields: Any) -> Json:
    """One case for each field, named after it."""
    return {name: {name: value} for name, value in fields.items()}


def user(content: Any) -> list[Json]:
    return [{"role": "user", "content": content}]


CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "The weather", "parameters": CITY}
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}}
STREAM = {"stream": True}
THINK = {"chat_template_kwargs": {"enable_thinking": True}, "reasoning_budget_tokens": 2, "n_predict": 8}

# fmt: off
GENERATING = each(
    model="any", verbose=True, timings_per_token=True, stream=True, cache_prompt=False, return_tokens=True,
    sse_ping_interval=5, n_predict=2, max_tokens=2, max_completion_tokens=2, n_indent=1, n_keep=1, n_discard=1, n=2,
    n_cmpl=2, n_cache_reuse=8, t_max_predict_ms=1000, response_fields=["content"], top_k=5, top_p=0.5, min_p=0.1,
    top_n_sigma=1.0, xtc_probability=0.5, xtc_threshold=0.2, typical_p=0.9, temperature=0.5, dynatemp_range=0.1,
    dynatemp_exponent=1.5, repeat_last_n=8, repeat_penalty=1.1, frequency_penalty=0.1, presence_penalty=0.1,
    dry_multiplier=0.1, dry_base=1.5, dry_allowed_length=3, dry_penalty_last_n=8, dry_sequence_breakers=["\n"],
    mirostat=2, mirostat_tau=4.0, mirostat_eta=0.2, adaptive_target=0.5, adaptive_decay=0.5, seed=1, n_probs=2,
    min_keep=1, backend_sampling=True, lora=[], json_schema=CITY, grammar='root ::= "a"', grammar_type="tool_calls",
    preserved_tokens=["<tool_call>"], reasoning_format="none", continue_final_message=False, echo=False,
    reasoning_control=True, reasoning_budget_tokens=1, reasoning_budget_start_tag="<think>",
    reasoning_budget_end_tag="</think>", reasoning_budget_end_tags=["</think>"], reasoning_budget_message="Enough.",
    logit_bias=[["a", 200]], ignore_eos=True, stop=["q"], samplers=["top_k", "temperature"], id_slot=1,
    functions=[FUNCTION], web_search_options={}, audio={"voice": "a"}, best_of=2,
) | {
    "stream, include_usage": STREAM | {"stream_options": {"include_usage": True}},
    "stream, return_progress": STREAM | {"return_progress": True},
    "stream, timings_per_token": STREAM | {"timings_per_token": True},
    "stream, verbose": STREAM | {"verbose": True},
    "stream, n_probs": STREAM | {"n_probs": 2},
    "post_sampling_probs": {"n_probs": 2, "post_sampling_probs": True},
    "grammar_lazy": {"grammar": 'root ::= "ab"', "grammar_lazy": True, "grammar_triggers": [{"type": 1, "value": "a"}]},
    "wrong type": {"top_k": "many"},
    "out of range, n_probs": {"n_probs": 2000},
    "out of range, repeat_penalty": {"repeat_penalty": 0},
    "out of range, logit_bias": {"logit_bias": [[122, 100], [999999, 1]]},
    "unknown name, samplers": {"samplers": ["top_k", "nonesuch"]},
    "unknown name, lora": {"lora": [{"id": 7, "scale": 1}]},
    "unknown name, id_slot": {"id_slot": 99},
    "negative seed": {"seed": -2},
    "samplers as letters": {"samplers": "kt"},
    "257 stop strings": {"stop": [f"q{index}" for index in range(257)]},
}
RAW = GENERATING | each(logprobs=2, tools=[{"type": "function", "function": FUNCTION}]) | {
    "empty prompt": {"prompt": ""},
    "token ids": {"prompt": [72, "i"]},
    "prompts": {"prompt": ["a", "b"]},
    "prompt_string": {"prompt": {"prompt_string": "Hi", "multimodal_data": []}},
    "overflow": {"prompt": "word " * 1000},
}
TOOLS = {"tools": [{"type": "function", "function": FUNCTION}]}
# llama-server allows text before a required call. These lead the model to <tool_call>, a line break and a brace.
CALLING = {
    "logit_bias": [[262, 90], ["\n", 140], ["{", 70], [259, 200]], "frequency_penalty": 30, "repeat_last_n": 4,
    "temperature": 0, "n_predict": 300,
}
FORCED = CALLING | {"tool_choice": "required", "parallel_tool_calls": False}
CHAT = each(
    **TOOLS, parallel_tool_calls=False, logprobs=True, add_generation_prompt=False, reasoning_effort="high",
    thinking_budget_tokens=1, chat_template_kwargs={"enable_thinking": False}, parse_tool_calls=True,
    generation_prompt="", response_format={"type": "json_object"},
) | {
    "top_logprobs": {"logprobs": True, "top_logprobs": 2},
    "reasoning": THINK,
    "stream, reasoning": THINK | STREAM,
    "tool_choice": TOOLS | FORCED,
    "stream, tool_choice": TOOLS | FORCED | STREAM,
    "required without tools": {"tool_choice": "required"},
    "format without a schema": {"response_format": {"type": "json_schema"}},
    "defer_loading": {"tools": [{"type": "function", "function": FUNCTION, "defer_loading": True}]},
    "tool_reference": TOOLS | {"messages": [*user("Hi"), {"role": "assistant", "tool_calls": [CALL]}, {
        "role": "tool", "tool_call_id": "c1", "content": [{"type": "tool_reference", "name": "weather"}]}]},
    "unknown role": {"messages": [{"role": "narrator", "content": "Hi"}, *user("Hi")]},
    "null content": {"messages": user(None)},
    "no messages": {"messages": []},
    "reasoning_content": {"continue_final_message": "reasoning_content", "add_generation_prompt": False, "messages": [
        *user("Hi"), {"role": "assistant", "content": "", "reasoning_content": "So"}]},
    "nothing to continue": {"continue_final_message": True, "add_generation_prompt": False},
    "image_url": {"messages": user([{"type": "image_url", "image_url": {"url": "AAAA"}}])},
    "input_audio": {"messages": user([{"type": "input_audio", "input_audio": {"data": "AAAA"}}])},
    "overflow": {"messages": user("word " * 1000)},
}
TOOLS = {"tools": [{"type": "function", **FUNCTION}]}
RESPONSES = each(
    **TOOLS, instructions="Be brief.", max_output_tokens=2, reasoning={"effort": "high"}, store=False,
    text={"format": {"type": "json_schema", "name": "city", "schema": CITY}}, extra_params={"seed": 1},
    truncation="auto", background=True, conversation="c", prompt={"id": "p"}, previous_response_id="resp_0",
    include=["message.output_text.logprobs"], metadata={"a": 1},
) | {
    "top_logprobs": {"logprobs": True, "top_logprobs": 2},
    "reasoning items": THINK,
    "stream, reasoning items": THINK | STREAM,
    "tool_choice": TOOLS | FORCED,
    "stream, tool_choice": TOOLS | FORCED | STREAM,
    "web_search": {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}},
    "history": TOOLS | {"input": [
        *user([{"type": "input_text", "text": "Hi"}]),
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "So"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So."}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "Sun"}]}]},
    "overflow": {"input": "word " * 1000},
}
TOOLS = {"tools": [{"name": "weather", "input_schema": CITY, "defer_loading": True}]}
USE = [*user("Hi"), {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "weather"}]}]
MESSAGES = each(
    **TOOLS, model="any", system=[{"type": "text", "text": "Be brief."}], max_tokens=2, temperature=0.5, top_p=0.5,
    top_k=5, stream=True, stop_sequences=["q"], id_slot=1, chat_template_kwargs={"enable_thinking": False},
    output_config={"effort": "max"}, metadata={"user_id": "u"}, extra_params={"seed": 1},
) | {
    "thinking": {"thinking": {"type": "enabled", "budget_tokens": 2}, "extra_params": THINK},
    "stream, thinking": STREAM | {"thinking": {"type": "enabled", "budget_tokens": 2}, "extra_params": THINK},
    "between_tools": {"thinking": {"type": "between_tools"}},
    "tool_choice": TOOLS | {"tool_choice": {"type": "any"}, "extra_params": CALLING},
    "web_search": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "no input_schema": {"tools": [{"name": "now"}]},
    "document": {"messages": user([PDF, {"type": "text", "text": "Hi"}])},
    "unknown block": {"messages": user([{"type": "container_upload", "file_id": "f"}, {"type": "text", "text": "Hi"}])},
    "stream, tool_choice": STREAM | TOOLS | {"tool_choice": {"type": "any"}, "extra_params": CALLING},
    "stream, return_progress": STREAM | {"extra_params": {"return_progress": True}},
    "no content": {"messages": [*user("Hi"), {"role": "assistant"}, *user("Hi")]},
    "tool_result": TOOLS | {"messages": USE + user([{"type": "tool_result", "tool_use_id": "c1", "content": [PDF]}])},
    "tool_reference": TOOLS | {"messages": USE + user([{"type": "tool_result", "tool_use_id": "c1", "content": [
        {"type": "tool_reference", "tool_name": "weather"}]}])},
    "server_tool_use": {"messages": [*user("Hi"), {"role": "assistant", "content": [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"type": "web_search_result", "url": "u"}]},
        {"type": "text", "text": "Found."}]}, *user("And?")]},
    "overflow": {"messages": user("word " * 1000)},
}
INFILL = each(input_extra=[{"filename": "a", "text": "b"}], prompt="x", stream=True, n_probs=2)
EMBEDDING = each(embd_normalize=-1, encoding_format="base64", model="any", input=["a", [104, 105]]) | {
    "content": {"input": None, "content": "Hi"},
    "content parts": {"input": [{"content": [{"type": "text", "text": "Hi"}]}]},
}
RERANK = each(top_n=1, model="any") | {
    "texts": {"documents": None, "texts": ["a", "b"], "return_text": True},
    "no documents": {"documents": []},
}
HI, TEXT = {"messages": user("Hi")}, {"prompt": "Hi"}
ROUTES: list[tuple[str, str, Json, Json]] = [  # the server, paths, the plain body, and changes to it for the first path
    ("chat", "/completion /completions", TEXT, RAW),
    ("chat", "/v1/completions", TEXT, RAW | each(suffix="end", echo=True)),
    ("chat", "/v1/chat/completions /chat/completions", HI, GENERATING | CHAT),
    ("chat", "/v1/chat/completions/input_tokens /chat/completions/input_tokens", HI, CHAT),
    ("chat", "/apply-template", HI, CHAT),
    ("chat", "/v1/chat/completions/control", {"id": "none", "action": "reasoning_end"}, each(action="other")),
    ("chat", "/v1/responses /responses", {"input": "Hi"}, GENERATING | RESPONSES),
    ("chat", "/v1/responses/input_tokens /responses/input_tokens", {"input": "Hi"}, RESPONSES),
    ("chat", "/v1/messages", HI | {"max_tokens": 3}, MESSAGES),
    ("chat", "/v1/messages/count_tokens", HI, MESSAGES),
    ("chat", "/infill", {"input_prefix": "a", "input_suffix": "b"}, INFILL),
    ("chat", "/tokenize", {"content": "Hé"}, each(add_special=True, parse_special=False, with_pieces=True)),
    ("chat", "/detokenize", {"tokens": [72]}, {"no tokens": {"tokens": None}}),
    ("chat", "/props", {}, {"a change": {"n_ctx": 1}}),
    ("chat", "/slots/1?action=save /slots/1?action=restore /slots/1?action=erase", {"filename": "slot"}, {}),
    ("chat", "/v1/streams/lookup", {"conversation_ids": ["none"]}, {}),
    ("embedding", "/v1/embeddings", {"input": "Hi"}, EMBEDDING),
    ("embedding", "/embedding /embeddings", {"input": "Hi"}, EMBEDDING),
    ("rerank", "/rerank /reranking /v1/rerank /v1/reranking", {"query": "a", "documents": ["a", "b"]}, RERANK),
]
GETS = "/health /v1/health /models /v1/models /props /slots /slots?fail_on_no_slot=1 /metrics /lora-adapters /nonesuch"
# fmt: on


def cases() -> Iterator[Case]:
    for server, paths, plain, changes in ROUTES:
        yield from (Case(f"POST {path}", body=plain, server=server) for path in paths.split())
        for label, change in changes.items():
            body = {name: value for name, value in (plain | change).items() if value is not None}
            yield Case(f"POST {paths.split()[0]}", label, body, server)
    yield Case("POST /lora-adapters", body=[])
    yield from (Case(f"GET {path}") for path in GETS.split())
    yield from (Case(f"{method} /v1/stream?conv_id=none") for method in ("GET", "DELETE"))
