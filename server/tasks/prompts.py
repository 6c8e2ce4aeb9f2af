"""Conversations and raw prompts to tokens that the engine is sure to accept."""

from collections.abc import Sequence
from dataclasses import dataclass

from slotwise.server.errors import RequestError
from slotwise.server.prompt.conversation import Conversation
from slotwise.server.runtime import Runtime
from slotwise.slots.tokens import TokenCache

RawPrompt = Sequence[str | int]  # text and token ids, to be joined

# Counting the tokens of an oversized prompt is a courtesy, paid only up to this many bytes.
_ALWAYS_COUNTED = 1 << 20


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: TokenCache
    preamble: int = 0  # tokens that a context shift keeps unless told otherwise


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


def chat_prompt(runtime: Runtime, conversation: Conversation) -> Prompt:
    template = runtime.template
    refuse_if_hopeless(runtime, sum(len(message.content) for message in conversation.messages))
    tokens = TokenCache(template.tokenizer.tokenize(template.render(conversation)))
    if not runtime.settings.context_shift:
        return Prompt(tokens)
    preamble = TokenCache(template.tokenizer.tokenize(template.preamble(conversation)))
    return Prompt(tokens, tokens.common_prefix(preamble, len(preamble)))


def raw_prompt(runtime: Runtime, parts: RawPrompt) -> Prompt:
    """Control-token text counts as control tokens here, and only leading text gets a BOS."""
    refuse_if_hopeless(runtime, sum(len(part) for part in parts if isinstance(part, str)))
    tokens: list[int] = []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            tokens += runtime.vocabulary.tokenize(part, add_special=index == 0, parse_special=True)
        else:
            tokens.append(checked_token(runtime, part, "prompt"))
    return Prompt(TokenCache(tokens))
