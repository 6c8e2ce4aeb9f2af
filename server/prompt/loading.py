"""Chooses the chat template from the flags and the model."""

import logging

from jinja2 import TemplateSyntaxError

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.prompt.template import CHATML, ChatTemplate
from slotwise.server.prompt.tokenizer import PromptTokenizer
from slotwise.slots.llama.model import Model

log = logging.getLogger("slotwise")


def load_template(settings: Settings, model: Model, chats: bool) -> ChatTemplate:
    source = model.metadata.get("tokenizer.chat_template")
    if not source and chats:
        log.warning("the model has no chat template, so chat uses ChatML")
    try:
        return ChatTemplate(source or CHATML, PromptTokenizer(model.vocabulary, source or CHATML))
    except TemplateSyntaxError as error:
        raise StartupError(f"the chat template has an error on line {error.lineno}: {error.message}") from None
