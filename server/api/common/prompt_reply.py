"""The reply of /apply-template."""

from itertools import groupby

from fastapi import Response

from slotwise.server.api.http.routing import json_reply
from slotwise.server.conversation import IMAGE_MARK, Conversation
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.prompts import chat_text, detokenize
from slotwise.server.templates.system_prompt import with_system_prompt
from slotwise.server.templates.tokenizer import unescape
from slotwise.slots.tokens import MEDIA, TokenCache

_MEDIA_MARKER = "<__media__>"


async def conversation_reply(runtime: Runtime, conversation: Conversation) -> Response:
    prompt = await runtime.prepare(chat_text, runtime, with_system_prompt(conversation, runtime.system_prompt))
    return json_reply({"prompt": unescape(prompt).replace(IMAGE_MARK, _MEDIA_MARKER)})


async def tokens_reply(runtime: Runtime, prompt: TokenCache) -> Response:
    """For a prompt that is put together from tokens, and never exists as one text."""

    def text() -> str:
        runs = groupby(prompt.tokens, lambda token: token == MEDIA)
        return "".join(_MEDIA_MARKER if is_image else detokenize(runtime, list(run)) for is_image, run in runs)

    return json_reply({"prompt": await runtime.prepare(text)})
