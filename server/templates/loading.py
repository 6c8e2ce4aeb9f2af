"""Chooses the chat template from the flags and the model."""

import logging
from typing import Any

from jinja2 import TemplateSyntaxError

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.flags.text_files import read_text_file
from slotwise.server.templates.template import CHATML, ChatTemplate, Defaults
from slotwise.server.templates.tokenizer import PromptTokenizer
from slotwise.slots.llama.binding.native import EngineError
from slotwise.slots.llama.models import builtin_templates
from slotwise.slots.llama.models.model import Model

log = logging.getLogger("slotwise")


def load_template(settings: Settings, model: Model, chats: bool) -> ChatTemplate:
    chosen = _chosen_source(settings)
    tool_source = None if chosen else model.metadata.get("tokenizer.chat_template.tool_use")
    source = chosen or model.metadata.get("tokenizer.chat_template") or tool_source
    if not source and chats:
        log.warning("the model has no chat template, so chat uses ChatML; --chat-template chooses another")
    source = CHATML if not source or source == "chatml" else source
    defaults = Defaults(
        settings.chat_template_kwargs or {},
        {"on": True, "off": False}.get(settings.reasoning),
        "" if settings.reasoning_effort == "default" else settings.reasoning_effort,
        settings.reasoning_format,
        settings.reasoning_preserve,
        parse_replies=not settings.skip_chat_parsing,
    )
    if not settings.jinja or source in builtin_templates.names():
        return _builtin(source, model, defaults)
    try:
        tokenizer = PromptTokenizer(model.vocabulary, source + (tool_source or ""))
        return ChatTemplate(source, tokenizer, defaults, tool_source)
    except TemplateSyntaxError as error:
        raise StartupError(f"the chat template has an error on line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise StartupError("the chat template is nested too deeply, or breaks out of no loop") from None


def _chosen_source(settings: Settings) -> str | None:
    source, path = settings.chat_template, settings.chat_template_file
    if source and path:
        raise StartupError("give --chat-template or --chat-template-file, not both")
    if path:
        source = read_text_file(path, "--chat-template-file")
    if source is None or "{{" in source or "{%" in source or not (source or path):
        return source
    if source.strip() not in (names := builtin_templates.names()):
        raise StartupError(f"the chat template {source[:40]!r} is neither Jinja nor one of: {', '.join(names)}")
    return source.strip()


def _builtin(source: str, model: Model, defaults: Defaults) -> ChatTemplate:
    def render(variables: dict[str, Any]) -> str:
        messages = [(message["role"], message["content"]) for message in variables["messages"]]
        return builtin_templates.apply(source, messages, variables["add_generation_prompt"])

    try:
        sample = builtin_templates.apply(source, [(role, "") for role in ("system", "user", "assistant")], True)
    except EngineError as error:
        raise StartupError(f"--no-jinja cannot be used with this chat template: {error}") from None
    return ChatTemplate(source, PromptTokenizer(model.vocabulary, sample), defaults, builtin=render)
