"""A tiny random model whose template reasons and calls tools. Grammars and biases decide what it says."""

import pytest

from tests.e2e.process import Server
from tests.tiny_models import write_llama

TEMPLATE = """\
{%- if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|im_end|>{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}
{%- for call in message.tool_calls or [] -%}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>
{%- endfor %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}<think>{% endif %}{% endif %}"""
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
END, CALL = 259, 262
KEYS = ["first-key", "second-key"]

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
CITIES = [{"city": "Oslo"}, {"city": "Lima"}]
# With a budget of three tokens, the reasoning is "zzz".
SLEEPY = {"logit_bias": {"z": 100}, "temperature": 0}


def force(text):
    return 'root ::= "{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


@pytest.fixture(scope="module", name="agent")
def agent_server(tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "agent.gguf"
    write_llama(path, {"tokenizer.chat_template": TEMPLATE}, extra_tokens=MARKERS)
    with Server("-m", path, "-t", 1, "-c", 4096, "--reasoning", "off", "--api-key", ",".join(KEYS)) as server:
        server.http.headers["authorization"] = f"Bearer {KEYS[0]}"
        server.openai.api_key = KEYS[0]
        yield server
