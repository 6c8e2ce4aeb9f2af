"""The chat templates that are written into the engine, for models that have none of their own."""

import ctypes
from collections.abc import Sequence

from slotwise.slots.llama.binding.native import EngineError, lib

_NUL = "\udc02"  # stands in for the character that would end a C string


def names() -> list[str]:
    count = lib.llama_chat_builtin_templates(None, 0)
    found = (ctypes.c_char_p * count)()
    lib.llama_chat_builtin_templates(found, count)
    return [name.decode() for name in found]


def apply(template: str, messages: Sequence[tuple[str, str]], add_generation_prompt: bool) -> str:
    """Render (role, content) pairs. `template` is a name, or Jinja source that resembles a built-in template."""
    if not messages:
        raise EngineError("there are no messages")
    encoded = [(role.encode(), text.replace("\0", _NUL).encode(errors="surrogatepass")) for role, text in messages]
    chat = (lib.llama_chat_message * len(encoded))(*encoded)
    arguments = (template.encode(), chat, len(encoded), add_generation_prompt)
    length = lib.llama_chat_apply_template(*arguments, None, 0)
    if length < 0:
        raise EngineError("it resembles no built-in template")
    buffer = ctypes.create_string_buffer(length + 1)
    lib.llama_chat_apply_template(*arguments, buffer, len(buffer))
    return buffer.value.decode(errors="surrogatepass").replace(_NUL, "\0")
