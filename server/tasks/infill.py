"""Prompts for fill-in-the-middle, laid out and trimmed as llama-server does so that editors get the same result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.prompts import MAX_TOKENIZED_CHARACTERS, plain_tokens

T = TypeVar("T")

_NEEDED = ("prefix", "suffix", "middle")


@dataclass(frozen=True, slots=True)
class Snippet:
    filename: str
    text: str


def infill_prompt(
    runtime: Runtime,
    prefix: Sequence[int | str],
    suffix: Sequence[int | str],
    typed: str,
    extra: Sequence[Snippet],
    max_tokens: int | None,
) -> list[int]:
    marks = runtime.vocabulary.infill
    if missing := [name for name in _NEEDED if marks[name] < 0]:
        message = f"Infill is not supported by this model: it has no {' or '.join(missing)} token"
        raise RequestError(message, 501, "not_supported_error")

    # The text around the cursor gets one batch: three quarters before it, and a quarter after.
    quarter = runtime.settings.batch_size // 4
    typed_tokens = plain_tokens(runtime, [typed])
    before = [*_last(plain_tokens(runtime, prefix), 3 * quarter), *typed_tokens]
    after = plain_tokens(runtime, suffix)[: max(0, quarter - 2 - len(typed_tokens))]

    limit = runtime.settings.n_predict if max_tokens is None else max_tokens
    room = runtime.limits.window - runtime.settings.batch_size - 2 * limit
    context = _last(plain_tokens(runtime, _other_files(marks, extra)), room)
    return [*context, *_around_cursor(runtime, before, after)]


def with_suffix(runtime: Runtime, prompts: Sequence[Sequence[int | str]], suffix: str) -> Sequence[Sequence[int | str]]:
    """Prompts for the text between each prompt and `suffix`, with nothing cut. Other models just continue each."""
    if any(runtime.vocabulary.infill[name] < 0 for name in _NEEDED):
        return prompts
    if len(prompts) * len(suffix) > MAX_TOKENIZED_CHARACTERS:
        raise RequestError(
            f"suffix, once for each prompt, is over the limit of {MAX_TOKENIZED_CHARACTERS:,} characters"
        )
    return [_around_cursor(runtime, prompt, [suffix]) for prompt in prompts]


def _around_cursor(runtime: Runtime, prefix: Sequence[T], suffix: Sequence[T]) -> list[T | int]:
    vocabulary, marks = runtime.vocabulary, runtime.vocabulary.infill
    before: list[T | int] = [marks["prefix"], *prefix]
    after: list[T | int] = [marks["suffix"], *suffix]
    around = after + before if runtime.settings.spm_infill else before + after
    return [*([vocabulary.bos] if vocabulary.adds_bos else []), *around, marks["middle"]]


def _other_files(marks: dict[str, int], extra: Sequence[Snippet]) -> list[int | str]:
    has_files = marks["file"] >= 0
    parts: list[int | str] = [marks["repository"], "myproject\n"] if marks["repository"] >= 0 else []
    for snippet in extra:
        parts += [marks["file"], f"{snippet.filename}\n"] if has_files else ["\n\n--- snippet ---\n\n"]
        parts.append(snippet.text)
    return [*parts, marks["file"], "filename\n"] if has_files else parts


def _last(tokens: list[int], count: int) -> list[int]:
    return tokens[-count:] if count > 0 else []
