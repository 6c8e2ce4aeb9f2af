"""How prompts are made and replies end."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.server.flags.spec import escaped, integer, on_off_auto, one_of, option, switch

REASONING_FORMATS = ("auto", "deepseek", "deepseek-legacy", "none")


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise ValueError(f"expected a JSON object ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object")
    return value


# fmt: off
@dataclass(frozen=True)
class ReplyFlags:
    """Replies"""

    n_predict: int = option("-n --predict --n-predict N", integer(-1), -1,
        "tokens to generate when a request does not say; -1 is no limit", "N_PREDICT")
    stop: tuple[str, ...] = option("-r --reverse-prompt TEXT", escaped, (),
        "a stop string for requests that have none", adds=True)
    special: bool = switch("-sp --special", False, "show control tokens in replies")
    prefill_assistant: bool = switch("--prefill-assistant | --no-prefill-assistant", True,
        "continue a last message from the assistant", "PREFILL_ASSISTANT")
    system_prompt: str | None = option("-sys --system-prompt TEXT", str, None,
        "a system prompt, evaluated once at start and kept in the cache")
    system_prompt_file: Path | None = option("-sysf --system-prompt-file FILE", Path, None, "the same, from a file")
    jinja: bool = switch("--jinja | --no-jinja", True,
        "run the model's Jinja template; otherwise use the built-in template that it resembles", "JINJA")
    chat_template: str | None = option("--chat-template TEMPLATE", str, None,
        "a Jinja template, or the name of a built-in one such as chatml, llama2, llama3 or vicuna", "CHAT_TEMPLATE")
    chat_template_file: Path | None = option("--chat-template-file FILE", Path, None,
        "the same, from a file", "CHAT_TEMPLATE_FILE")
    chat_template_kwargs: dict[str, Any] | None = option("--chat-template-kwargs JSON", _json_object, None,
        "variables for the template; a request's own take precedence", "CHAT_TEMPLATE_KWARGS")
    skip_chat_parsing: bool = switch("--skip-chat-parsing | --no-skip-chat-parsing", False,
        "leave reasoning and tool calls in the reply's text", "SKIP_CHAT_PARSING")
    reasoning: str = option("-rea --reasoning on|off|auto", on_off_auto, "auto",
        "whether the template asks the model to think", "REASONING")
    reasoning_format: str = option("--reasoning-format FORMAT", one_of(*REASONING_FORMATS), "auto",
        "deepseek (or auto) returns thoughts apart, none leaves them in the text, deepseek-legacy does both", "THINK")
    reasoning_effort: str = option("--reasoning-effort LEVEL", str, "default",
        "the effort that the template asks for, such as low or high", "REASONING_EFFORT")
    reasoning_budget: int = option("--reasoning-budget N", integer(-1), -1,
        "tokens of reasoning before it is ended by force; -1 is no limit", "THINK_BUDGET")
    reasoning_budget_message: str = option("--reasoning-budget-message TEXT", str, "",
        "text that is added to reasoning which is ended by force", "THINK_BUDGET_MESSAGE")
    reasoning_preserve: bool = switch("--reasoning-preserve | --no-reasoning-preserve", True,
        "keep the reasoning of earlier turns in the prompt, where the template can", "REASONING_PRESERVE")
    grammar: str | None = option("--grammar GBNF", str, None, "a grammar for requests that have no constraint")
    grammar_file: Path | None = option("--grammar-file FILE", Path, None, "the same, from a file")
    json_schema: dict[str, Any] | None = option("-j --json-schema SCHEMA", _json_object, None,
        "a JSON schema for requests that have no constraint")
    json_schema_file: Path | None = option("-jf --json-schema-file FILE", Path, None, "the same, from a file")
