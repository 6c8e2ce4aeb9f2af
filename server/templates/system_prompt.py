"""The operator's system prompt, which opens every conversation."""

from dataclasses import replace

from slotwise.server.conversation import Conversation, Message
from slotwise.server.flags.table import Settings
from slotwise.server.flags.text_files import read_text_file


def read_system_prompt(settings: Settings) -> str:
    if not settings.system_prompt_file:
        return settings.system_prompt or ""
    return read_text_file(settings.system_prompt_file, "--system-prompt-file").rstrip("\n")


def with_system_prompt(conversation: Conversation, text: str) -> Conversation:
    """A client's own system message follows it, in the same turn: many templates allow only one."""
    if not text:
        return conversation
    messages = conversation.messages
    if messages and messages[0].role == "system":
        opening = replace(messages[0], content=f"{text}\n\n{messages[0].content}")
        return replace(conversation, messages=[opening, *messages[1:]])
    return replace(conversation, messages=[Message("system", text), *messages])
