"""Refuses what cannot fit the window before much is spent on it."""

from collections.abc import Iterable, Iterator
from typing import Any

from slotwise.server.conversation import Conversation
from slotwise.server.errors import RequestError
from slotwise.server.loading.engine_options import context_options
from slotwise.server.runtime import Runtime
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.llama.step.context import CELL_PADDING, longest_window

# The exact count of an overlong prompt is a courtesy. It is paid up to this many characters,
# or up to more for each token of the window than ordinary text has.
_ALWAYS_COUNTED, _CHARACTERS_A_TOKEN = 1 << 18, 6
_NEVER_HOPELESS = 1 << 20  # characters, since some callers cut a text after tokenising it
_STRIDE = 1 << 14  # characters
_TOKENS_A_CUT = 4  # that cutting a text in two may add


def too_long(tokens: int, window: int, exact: bool = True, advice: str = "shorten it") -> RequestError:
    """LiteLLM recognises an overflow by llama-server's wording, and LangChain by OpenAI's code."""
    return RequestError(
        f"request ({'' if exact else 'at least '}{tokens} tokens) exceeds the available context size "
        f"({window} tokens), {advice} (context_length_exceeded)",
        kind="exceed_context_size_error",
        n_prompt_tokens=tokens,
        n_ctx=window,
    )


def overflow(runtime: Runtime, tokens: int, exact: bool = True, one_pass: bool = False) -> RequestError:
    """`too_long`, with the flags that would make room. `one_pass` is for a prompt that cannot be split into steps."""
    limits, options = runtime.limits, context_options(runtime.settings, runtime.purpose)
    window = min(limits.window, limits.longest_span) if one_pass else limits.window
    longest = longest_window(runtime.model, options.rope)
    if tokens >= longest:
        return too_long(
            tokens, window, exact, f"shorten it to fit that: with any -c, this model takes at most {longest}"
        )
    size = min(longest, (tokens // CELL_PADDING + 2) * CELL_PADDING) if exact else longest  # with room for a reply
    flags = []
    if tokens >= limits.window or not exact:
        flags.append(f"-c {size if options.shared_window else size * options.slots}")
        if 0 < options.window_limit < size:
            flags.append(f"--kv-unified-per-slot {size}")
    if one_pass or not limits.caches:
        flags.append(f"-b {size} -ub {size}")
    return too_long(tokens, window, exact, f"try increasing it with `{' '.join(flags)}`, or shorten the request")


def refuse_if_hopeless(runtime: Runtime, characters: int) -> None:
    """Spare the tokeniser text that could not fit even if every token were the longest there is."""
    fewest = characters // runtime.vocabulary.longest_piece
    if characters > _NEVER_HOPELESS and fewest > runtime.limits.window:
        raise overflow(runtime, fewest, exact=False)


def refuse_if_overlong(runtime: Runtime, texts: Iterable[str], counted: int = 0) -> None:
    """Tokenise a great deal of text only until it has passed the window. Up to `counted` characters always pass."""
    window, tokens = runtime.limits.window, 0
    for text in _batches(texts, max(counted, _ALWAYS_COUNTED, _CHARACTERS_A_TOKEN * window)):
        refuse_if_hopeless(runtime, len(text))
        for start in range(0, len(text), _STRIDE):
            piece = runtime.vocabulary.tokenize(text[start : start + _STRIDE], parse_special=True)
            if (tokens := tokens + max(0, len(piece) - _TOKENS_A_CUT)) > window:
                raise overflow(runtime, tokens, exact=False)


def _batches(texts: Iterable[str], characters: int) -> Iterator[str]:
    """The texts, joined each time that they pass this length."""
    batch, length = [], 0
    for text in texts:
        batch.append(text)
        if (length := length + len(text) + 1) > characters:
            yield " ".join(batch)
            batch, length = [], 0


def texts_of(conversation: Conversation) -> Iterator[str]:
    """What every template writes. Some leave out reasoning."""
    for message in conversation.messages:
        yield message.content
        yield from (call.arguments for call in message.tool_calls)
    for tool in conversation.tools:
        stop_if_abandoned()
        yield from _leaves([tool.name, tool.description, tool.parameters.get("properties", "")])


def _leaves(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item
        else:
            yield str(item)
