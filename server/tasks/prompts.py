"""Conversations and raw prompts to tokens that the engine is sure to accept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from slotwise.server.conversation import IMAGE_MARK, Conversation, Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.overflow import overflow, refuse_if_overlong, texts_of
from slotwise.server.tasks.overflow import refuse_if_hopeless as refuse_if_hopeless
from slotwise.server.tasks.overflow import too_long as too_long
from slotwise.server.templates.system_prompt import with_system_prompt
from slotwise.server.templates.tokenizer import unescape
from slotwise.slots.llama.binding.native import EngineError
from slotwise.slots.tokens import MEDIA, TokenCache

RawPrompt = Sequence[str | int | Image]  # text, token ids and images, to be joined

MAX_MESSAGES = 20_000
MAX_TOKENIZED_CHARACTERS = 8_000_000
_SHORTEST_CHECKPOINT = 16
_UNSTABLE_TAIL = 4  # tokens that may change when a raw prompt is extended
# A long prompt is often a document and a question. It gets checkpoints at three distances from its end.
_GAP_SHARE, _SHORTEST_GAP, _LONGEST_GAP = 12, 48, 512
_SPACES = b" \t\n\r\v\f"


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: TokenCache
    preamble: int = 0  # tokens that a context shift keeps unless told otherwise
    checkpoints: tuple[int, ...] = ()
    text: str = ""  # what the template wrote
    history: range = range(0)  # as in a Request


def checked_token(runtime: Runtime, token: int, field: str) -> int:
    if not 0 <= token < runtime.vocabulary.size:
        raise RequestError(f"{field}: token {token} is not in the vocabulary (0 to {runtime.vocabulary.size - 1})")
    return token


def no_projector(runtime: Runtime) -> RequestError:
    advice = "serve a model that sees images, and give its projector with --mmproj"
    if not runtime.settings.mmproj_auto:
        advice += " in place of --no-mmproj"
    return RequestError(f"image input is not supported: {advice}")


def image_tokens(runtime: Runtime, image: Image) -> TokenCache:
    if runtime.projector is None:
        raise no_projector(runtime)
    try:
        return runtime.projector.tokenize(image.width, image.height, image.rgb, runtime.limits.longest_span)
    except EngineError as error:
        raise RequestError(f"cannot use an image: {error}") from None


def rendered_tokens(
    runtime: Runtime,
    text: str,
    images: Sequence[Image] = (),
    add_bos: bool = True,
    counted: int = MAX_TOKENIZED_CHARACTERS,
) -> TokenCache:
    """Tokens for what a template wrote, with an image at each of its marks. `counted` is `refuse_if_overlong`'s."""
    refuse_if_hopeless(runtime, len(text))
    refuse_if_overlong(runtime, [unescape(text)], counted)
    first, *rest = text.split(IMAGE_MARK)
    if len(rest) != len(images):
        raise RequestError(f"the model's template placed {len(rest)} of the {len(images)} images")
    tokenizer = runtime.template.tokenizer
    tokens = TokenCache(tokenizer.tokenize(first, add_bos))
    for image, after in zip(images, rest, strict=True):
        tokens.extend(image_tokens(runtime, image))
        tokens.tokens.extend(tokenizer.tokenize(after, add_bos=False))
        if len(tokens) > runtime.limits.window:
            raise overflow(runtime, len(tokens), exact=False)
    return tokens


def chat_text(runtime: Runtime, conversation: Conversation, counted: int = MAX_TOKENIZED_CHARACTERS) -> str:
    """What the template writes, for a conversation that already has the operator's system prompt."""
    if len(conversation.messages) > MAX_MESSAGES:
        raise RequestError(
            f"there are {len(conversation.messages)} messages; the limit is {MAX_MESSAGES}", field="messages"
        )
    refuse_if_overlong(runtime, texts_of(conversation), counted)
    return runtime.template.render(conversation)


def chat_prompt(runtime: Runtime, conversation: Conversation, shifts: bool = False, counted: int = 0) -> Prompt:
    template, limits = runtime.template, runtime.limits
    conversation = with_system_prompt(conversation, runtime.system_prompt)
    text = chat_text(runtime, conversation, counted)
    images = [image for message in conversation.messages for image in message.images]
    tokens = rendered_tokens(runtime, text, images, counted=counted)
    if limits.rewinds and not (shifts or runtime.settings.context_shift):
        return Prompt(tokens, text=text)
    opening = TokenCache(template.tokenizer.tokenize(template.preamble(conversation).partition(IMAGE_MARK)[0]))
    preamble = tokens.common_prefix(opening, len(opening))
    if limits.rewinds or len(tokens) > limits.window:
        return Prompt(tokens, preamble, text=text)
    # The next turn shares the history, but its template may rewrite the reply and the opening before it.
    history = template.render(replace(conversation, add_generation_prompt=False, continues=False))
    ending = text[len(commonprefix([text, history])) :]  # noqa: RUF071
    end = min(_tokens_before(runtime, tokens, ending), len(tokens) - 1)
    last = conversation.messages[-1] if len(conversation.messages) > 1 else None
    words = last.content.strip() if last and not last.images else ""
    after = text[::-1].find(words[::-1]) if words else -1  # rfind can take quadratic time, and find cannot
    last_message = 0
    if after >= 0:
        last_message = _tokens_before(runtime, tokens, text[len(text[: -after - len(words)].rstrip()) :]) - 1
    return _with_checkpoints(runtime, Prompt(tokens, preamble, text=text), end, last_message)


def chat_length(runtime: Runtime, conversation: Conversation) -> int:
    """In tokens, even far past the window."""
    return len(chat_prompt(runtime, conversation, counted=MAX_TOKENIZED_CHARACTERS).tokens)


def _tokens_before(runtime: Runtime, prompt: TokenCache, ending: str) -> int:
    """How many tokens precede the text that ends a prompt. White space is not measured: tokenisers add and drop it."""
    spelled, pieces = unescape(ending).replace(IMAGE_MARK, "").encode(errors="replace"), runtime.vocabulary.pieces
    left, index = len(spelled.translate(None, _SPACES)), len(prompt)
    for token in reversed(prompt.tokens):
        size = len(pieces[token].translate(None, _SPACES)) if token != MEDIA else 0
        if left <= 0 and (size or token == MEDIA or not spelled[:1].isspace()):
            break
        left, index = left - size, index - 1
    return index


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
    refuse_if_overlong(runtime, (part for part in parts if isinstance(part, str)))
    tokens = joined(runtime, parts, "prompt", add_special=True, parse_special=True)
    if runtime.limits.rewinds:
        return Prompt(tokens)
    return _with_checkpoints(runtime, Prompt(tokens), len(tokens) - _UNSTABLE_TAIL)
