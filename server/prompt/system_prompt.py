"""The operator's system prompt, which opens every conversation."""

from dataclasses import replace

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.prompt.conversation import Conversation, Message


def read_system_prompt(settings: Settings) -> str:
    if not settings.system_prompt_file:
        return settings.system_prompt or ""
    try:
        data = settings.system_prompt_file.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise StartupError(f"--system-prompt-file {settings.system_prompt_file}: {reason}") from None
    return text.replace("\r\n", "\n").rstrip("\n")


def with_system_prompt(conversation: Conversation, text: str) -> Conversation:
    """A client's own system message follows it, in the same turn: many templates allow only one."""
    if not text:
        return conversation
    messages = conversation.messages
    if messages and messages[0].role == "system":
        opening = replace(messages[0], content=f"{text}\n\n{messages[0].content}")
        return replace(conversation, messages=[opening, *messages[1:]])
    return replace(conversation, messages=[Message("system", text), *messages])
