"""What a request may ask of the generate task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Options:
    """What a request says. Whatever it leaves as None comes from the flags."""

    max_tokens: int | None = None  # -1 is no limit
    n: int = 1
    stop: Sequence[str] = ()
    sampling: dict[str, Any] = field(default_factory=dict)
    logit_bias: Sequence[tuple[int | str, float]] | None = None  # by token id, or for each token of a text
    logprobs: int | None = None  # how many alternatives to report with each token
    prompt_logprobs: bool = False
    post_sampling_probs: bool = False
    cache_prompt: bool | None = None
    truncate: bool = False  # an overlong chat loses its oldest turns; with `context_shift`, any prompt its middle
    context_shift: bool | None = None
    n_keep: int | None = None
    n_discard: int = 0
    n_indent: int = 0
    t_max_predict_ms: int = -1
    return_progress: bool = False
    lora: Sequence[tuple[int, float]] | None = None  # (id, scale); adapters left out are off
    id_slot: int = -1
    cache_reuse: int | None = None
    priority: int = 0
    owner: str = ""  # stands for the caller's API key; cached prefixes are not shared between owners
    cache_salt: str = ""
    schema: dict[str, Any] | None = None  # the answer is JSON under this schema
    grammar: str = ""  # GBNF
    reasoning_format: str | None = None
    reasoning_budget: int = -1  # in tokens; -1 leaves it to the flags
    reasoning_budget_message: str | None = None
    reasoning_control: bool = False  # the reasoning may be ended while the reply runs
