"""/api/chat and /api/generate"""

import re
from collections.abc import Sequence
from dataclasses import replace

from fastapi import Response
from pydantic import Field, StrictInt

from slotwise.server.api.common.conversation import ImageUrl, Turn, is_open_ended, load_messages
from slotwise.server.api.common.images import load_images
from slotwise.server.api.dialects.ollama.messages import Images, OllamaMessage, OllamaTool, turns_of
from slotwise.server.api.dialects.ollama.options import ReplyBody, Unmet
from slotwise.server.api.dialects.ollama.replies import Writer
from slotwise.server.api.dialects.ollama.wire import Timed, load_reply
from slotwise.server.api.http.routing import Context, Loaded, json_reply, new_router
from slotwise.server.conversation import Conversation, Message, Tool
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import generate
from slotwise.server.tasks.infill import infill_prompt
from slotwise.server.tasks.prompts import MAX_MESSAGES, Prompt, RawPrompt, joined, rendered_tokens

router = new_router("Ollama")

_BARE_TEMPLATE = re.compile(r"\{\{-? *\.Prompt *-?\}\}")  # how older clients ask for a raw prompt
_EARLIER_REPLY = "ZQEARLIER"


class OllamaChatBody(ReplyBody):
    messages: list[OllamaMessage] = Field([], max_length=MAX_MESSAGES)
    tools: list[OllamaTool] = []


class OllamaGenerateBody(ReplyBody):
    prompt: str = ""
    suffix: str = Field("", description="The reply is what belongs between the prompt and this")
    system: str = ""
    template: str = Field("", description="Only `{{ .Prompt }}` is understood")
    raw: bool = Field(False, description="Use no chat template")
    images: Images = []
    context: list[StrictInt] = Field([], description="From the last reply, to go on from it")


@router.post("/api/chat")
async def chat(body: OllamaChatBody, runtime: Loaded, context: Context, clock: Timed) -> Response:
    model = body.model or runtime.name
    body.note_unmet(runtime)
    if not body.messages:
        return json_reply(load_reply(model, True, body.keep_alive))
    conversation = await chat_of(body, runtime)
    generation = context.track(await generate.chat(runtime, conversation, body.task_options(runtime, context.owner)))
    return await Writer(generation, model, clock, chat=True, with_context=False).respond(body.stream)


@router.post("/api/generate")
async def complete(body: OllamaGenerateBody, runtime: Loaded, context: Context, clock: Timed) -> Response:
    model = body.model or runtime.name
    body.note_unmet(runtime)
    if not body.prompt and not body.suffix:
        return json_reply(load_reply(model, False, body.keep_alive))
    generation = context.track(await generation_of(body, runtime, context.owner))
    return await Writer(generation, model, clock, chat=False, with_context=not body.raw).respond(body.stream)


async def chat_of(body: OllamaChatBody, runtime: Runtime) -> Conversation:
    if not body.messages:
        raise RequestError("messages: the list is empty")
    turns, tools = await runtime.prepare(lambda: (list(turns_of(body.messages)), [t.as_tool() for t in body.tools]))
    return await _conversation(runtime, body, turns, tools)


async def generation_of(body: OllamaGenerateBody, runtime: Runtime, owner: str) -> generate.Generation:
    if body.raw and (body.system or body.template or body.context):
        raise RequestError("raw mode does not support template, system, or context")
    options, bare = body.task_options(runtime, owner), _BARE_TEMPLATE.fullmatch(body.template)
    if body.template and not bare:
        runtime.service(Unmet).note("template")
    if body.suffix:
        if body.images or body.context:
            raise RequestError("suffix cannot be used with images or context")
        tokens = await runtime.prepare(infill_prompt, runtime, [body.prompt], [body.suffix], "", [], None)
        generation = await generate.complete(runtime, [tokens], options)
    elif body.raw or bare:
        before: RawPrompt = [*body.context, *await load_images(runtime, body.images)]
        opening = [""] if body.images and not body.context else []  # only leading text gets a BOS
        generation = await generate.complete(runtime, [[*opening, *before, body.prompt]], options)
    else:
        turns = [Turn("system", [body.system])] if body.system else []
        turns.append(Turn("user", [*map(ImageUrl, body.images), body.prompt]))
        conversation = await _conversation(runtime, body, turns)
        if body.context:
            generation = await runtime.prepare(_after_context, runtime, body.context, conversation, options)
        else:
            generation = await generate.chat(runtime, conversation, options)
    return generation


async def _conversation(
    runtime: Runtime, body: ReplyBody, turns: Sequence[Turn], tools: Sequence[Tool] = ()
) -> Conversation:
    generate.refuse_unless_generating(runtime)
    conversation = Conversation(
        await load_messages(runtime, turns),
        continues=runtime.settings.prefill_assistant and is_open_ended(turns[-1]),
        tools=tuple(tools),
        thinking=None if body.think is None else bool(body.think),
        reasoning_effort=body.think if isinstance(body.think, str) else "",
    )
    if body.think and not runtime.template.renderer(conversation).channels.think:
        raise RequestError(f'"{body.model or runtime.name}" does not support thinking')
    return conversation


def _after_context(
    runtime: Runtime, context: list[int], conversation: Conversation, options: generate.Options
) -> generate.Generation:
    """The earlier tokens, and then whatever the template writes from the end of a reply onwards."""
    earlier = [Message("user", "?"), Message("assistant", _EARLIER_REPLY)]
    text = runtime.template.render(replace(conversation, messages=earlier + conversation.messages))
    text = text.partition(_EARLIER_REPLY)[2]
    ended = context[-1] in runtime.vocabulary.end_tokens  # the template ends the turn in its own way
    tokens = joined(runtime, context[:-1] if ended else context, "context", add_special=False, parse_special=False)
    tokens.extend(rendered_tokens(runtime, text, conversation.messages[-1].images, add_bos=False))
    return generate.Generation(runtime, [Prompt(tokens, text=text)], options, conversation)
