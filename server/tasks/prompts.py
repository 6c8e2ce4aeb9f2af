"""Conversations and raw prompts to tokens that the engine is sure to accept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from slotwise.server.conversation import IMAGE_MARK, Conversation, Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.templates.system_prompt import with_system_prompt
from slotwise.slots.llama.binding.native import EngineError
from slotwise.slots.tokens import TokenCache

RawPrompt = Sequence[str | int | Image]  # text, token ids and images, to be joined

MAX_MESSAGES = 20_000
MAX_TOKENIZED_CHARACTERS = 8_000_000
_SHORTEST_CHECKPOINT = 16
_UNSTABLE_TAIL = 4  # tokens that may change when a raw prompt is extended
# A long prompt is often a document and a question. It gets checkpoints at three distances from its end.
_GAP_SHARE, _SHORTEST_GAP, _LONGEST_GAP = 12, 48, 512
# Counting the tokens of an oversized prompt is a courtesy, paid only up to this many bytes.
_ALWAYS_COUNTED = 1 << 20


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: TokenCache
    preamble: int = 0  # tokens that a context shift keeps unless told otherwise
    checkpoints: tuple[int, ...] = ()
    text: str = ""  # what the template wrote
    history: range = range(0)  # as in a Request


def too_long(tokens: int, window: int, exact: bool = True) -> RequestError:
    """LiteLLM recognises an overflow by llama-server's wording, and LangChain by OpenAI's code."""
    return RequestError(
        f"request ({'' if exact else 'at least '}{tokens} tokens) exceeds the available context size "
        f"({window} tokens), try increasing it (context_length_exceeded)",
        kind="exceed_context_size_error",
        n_prompt_tokens=tokens,
        n_ctx=window,
    )


def refuse_if_hopeless(runtime: Runtime, characters: int) -> None:
    """Spare the tokeniser text that could not fit even if every token were the longest there is."""
    fewest = characters // runtime.vocabulary.longest_piece
    if characters > _ALWAYS_COUNTED and fewest > runtime.limits.window:
        raise too_long(fewest, runtime.limits.window, exact=False)


def checked_token(runtime: Runtime, token: int, field: str) -> int:
    if not 0 <= token < runtime.vocabulary.size:
        raise RequestError(f"{field}: token {token} is not in the vocabulary (0 to {runtime.vocabulary.size - 1})")
    return token


def image_tokens(runtime: Runtime, image: Image) -> TokenCache:
    if runtime.projector is None:
        raise RequestError("image input is not supported: start the server with a model's --mmproj")
    try:
        return runtime.projector.tokenize(image.width, image.height, image.rgb, runtime.limits.longest_span)
    except EngineError as error:
        raise RequestError(f"cannot use an image: {error}") from None


def rendered_tokens(runtime: Runtime, text: str, images: Sequence[Image] = (), add_bos: bool = True) -> TokenCache:
    """Tokens for what a template wrote, with an image at each of its marks."""
    refuse_if_hopeless(runtime, len(text))
    first, *rest = text.split(IMAGE_MARK)
    if len(rest) != len(images):
        raise RequestError(f"the model's template placed {len(rest)} of the {len(images)} images")
    tokenizer = runtime.template.tokenizer
    tokens = TokenCache(tokenizer.tokenize(first, add_bos))
    for image, after in zip(images, rest, strict=True):
        tokens.extend(image_tokens(runtime, image))
        tokens.tokens.extend(tokenizer.tokenize(after, add_bos=False))
        if len(tokens) > runtime.limits.window:
            raise too_long(len(tokens), runtime.limits.window, exact=False)
    return tokens


def chat_prompt(runtime: Runtime, conversation: Conversation, shifts: bool = False) -> Prompt:
    template, limits = runtime.template, runtime.limits
    if len(conversation.messages) > MAX_MESSAGES:
        raise RequestError(f"there are {len(conversation.messages)} messages; the limit is {MAX_MESSAGES}")
    refuse_if_hopeless(runtime, sum(len(message.content) for message in conversation.messages))
    conversation = with_system_prompt(conversation, runtime.system_prompt)
    text = template.render(conversation)
    tokens = rendered_tokens(runtime, text, [image for message in conversation.messages for image in message.images])
    if limits.rewinds and not (shifts or runtime.settings.context_shift):
        return Prompt(tokens, text=text)
    opening = TokenCache(template.tokenizer.tokenize(template.preamble(conversation).partition(IMAGE_MARK)[0]))
    preamble = tokens.common_prefix(opening, len(opening))
    if limits.rewinds:
        return Prompt(tokens, preamble, text=text)
    # The next turn shares the history, but its template may rewrite the reply and the opening before it.
    history = template.render(replace(conversation, add_generation_prompt=False, continues=False))

    def tokens_before(offset: int) -> int:
        return len(tokens) - max(1, len(template.tokenizer.tokenize(text[offset:], add_bos=False)))

    end = tokens_before(len(commonprefix([text, history])))  # noqa: RUF071
    last = conversation.messages[-1] if len(conversation.messages) > 1 else None
    offset = text.rfind(last.content.strip()) if last and not last.images else -1
    last_message = tokens_before(len(text[:offset].rstrip())) - 1 if offset > 0 else 0
    return _with_checkpoints(runtime, Prompt(tokens, preamble, text=text), end, last_message)


def _with_checkpoints(runtime: Runtime, prompt: Prompt, end: int, last_message: int = 0) -> Prompt:
    """Mark where a later prompt may part from this one, likeliest first, for a model that cannot rewind to any point.

    `end` is how much of it the next turn will repeat, and `last_message` where an edit would start.
    """
    tokens, step = prompt.tokens, runtime.settings.checkpoint_min_step or runtime.limits.batch
    start, end = max(0, prompt.preamble - 1), tokens.floor(end)  # the preamble's last token may merge with the next
    gap = min(len(tokens) // _GAP_SHARE, _LONGEST_GAP)
    questions = [end - distance for distance in (gap, gap // 4, 2 * gap) if distance >= _SHORTEST_GAP]
    edit = last_message if last_message > start else 0
    likely = [end, start, edit, *questions, *reversed(range(step, len(tokens), step))]
    points = [tokens.floor(point) for point in likely if point >= _SHORTEST_CHECKPOINT]
    return replace(prompt, checkpoints=tuple(points[: runtime.settings.ctx_checkpoints]), history=range(start, end))


def plain_tokens(
    runtime: Runtime, parts: Sequence[str | int], add_special: bool = False, parse_special: bool = False
) -> list[int]:
    if (size := sum(len(part) for part in parts if isinstance(part, str))) > MAX_TOKENIZED_CHARACTERS:
        raise RequestError(f"the text has {size:,} characters; the limit is {MAX_TOKENIZED_CHARACTERS:,}", 413)
    return joined(runtime, parts, "content", add_special, parse_special).tokens.tolist()


def joined(runtime: Runtime, parts: RawPrompt, field: str, add_special: bool, parse_special: bool) -> TokenCache:
    tokens = TokenCache()
    for index, part in enumerate(parts):
        if isinstance(part, str):
            bos = add_special and index == 0
            tokens.tokens.extend(runtime.vocabulary.tokenize(part, add_special=bos, parse_special=parse_special))
        elif isinstance(part, Image):
            tokens.extend(image_tokens(runtime, part))
        else:
            tokens.tokens.append(checked_token(runtime, part, field))
    return tokens


def detokenize(runtime: Runtime, tokens: Sequence[int]) -> str:
    pieces = runtime.vocabulary.pieces
    return b"".join(pieces[checked_token(runtime, token, "tokens")] for token in tokens).decode(errors="replace")


def raw_prompt(runtime: Runtime, parts: RawPrompt) -> Prompt:
    """Control-token text counts as control tokens here, and only leading text gets a BOS."""
    refuse_if_hopeless(runtime, sum(len(part) for part in parts if isinstance(part, str)))
    tokens = joined(runtime, parts, "prompt", add_special=True, parse_special=True)
    if runtime.limits.rewinds:
        return Prompt(tokens)
    return _with_checkpoints(runtime, Prompt(tokens), len(tokens) - _UNSTABLE_TAIL)
