"""What goes into the scheduler, and the events that come out."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from slotwise.slots.errors import SamplingError as SamplingError
from slotwise.slots.sampling import Sampling
from slotwise.slots.tokens import TokenCache

Floats = NDArray[np.float32]
Scope = tuple[Hashable, tuple[float, ...]]  # a request's own scope, and its adapters: what a prefix is cached under
PUBLIC: Hashable = "public"  # the scope of the operator's system prompt: anyone may use it, and it is evicted last


@dataclass(frozen=True, slots=True)
class LogprobQuery:
    """Asks how likely `tokens` are to follow the prompt's token at `index`, and for the `top` likeliest."""

    index: int
    tokens: tuple[int, ...]
    top: int = 0


@dataclass(frozen=True, slots=True)
class LogprobResult:
    """The answer to a LogprobQuery. In an Embed request, `values` is the model's output vector instead."""

    values: Sequence[float] | Floats
    top: Sequence[tuple[int, float]] = ()


@dataclass(frozen=True, slots=True)
class LayerQuery:
    """Asks for the sum of the hidden states that enter a layer at these prompt tokens, each scaled to length 1."""

    layer: int
    rows: range


@dataclass(frozen=True, slots=True)
class SampledToken:
    """A token of the reply. It has `logprobs` only if the request asked for them."""

    token: int
    logprobs: LogprobResult | None = None


class Sampler(Protocol):
    """Belongs to one request, and once submitted is used by the engine thread alone."""

    def sample(self, logits: Floats) -> list[SampledToken]: ...


@dataclass(frozen=True, slots=True)
class ContextShift:
    keep: int
    discard: int = 0  # 0 is half of what follows the kept part


@dataclass(frozen=True, slots=True)
class Generate:
    sampler: Sampler
    pieces: Sequence[bytes]  # the text of each token
    end_tokens: frozenset[int]
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    shift: ContextShift | None = None
    min_indent: int = 0  # a line that is indented less ends the reply
    line_deadline: float | None = None  # seconds after which the next line break ends the reply
    sampling: Sampling = Sampling()  # what the sampler was made from, for display
    opening: tuple[int, ...] = ()  # tokens that the reply must start with, as when a grammar allows only one start


@dataclass(frozen=True, slots=True)
class Score:
    """Evaluate the prompt, answer the request's logprob queries, and finish."""

    layers: tuple[LayerQuery, ...] = ()  # only if the backend's layers are readable, and the prompt has no image


@dataclass(frozen=True, slots=True)
class Embed:
    """Read the model's output vectors, not its logits. Each of the request's queries reads one token's vector."""

    pooled: bool = False  # one vector for the whole prompt
    leading_rows: int = 0  # also return the first so many output rows, where a decision head puts its scores
    averaged: bool = False  # the pooled vector is a mean, so the prompt may go in pieces whose means are combined


@dataclass(frozen=True, slots=True)
class Marks:
    """A number for each prompt token, which some decision models take as a second input. Such a request runs alone."""

    kind: Literal["order", "group"]
    values: Sequence[int]


@dataclass(frozen=True, slots=True)
class Request:
    prompt: TokenCache
    goal: Generate | Score | Embed
    queries: Sequence[LogprobQuery] = ()  # in order of index, at most one for each token
    scope: Hashable = None  # prefixes are shared only within one scope
    reuse_cache: bool = True
    checkpoints: tuple[int, ...] = ()  # prefix lengths to cache; used only if the model cannot reuse just any prefix
    unsplit_from: int | None = None  # the tokens from this index on are computed afresh, in one step
    marks: Marks | None = None
    keep: int | None = None  # how many tokens stay cached after the request, if not all
    adapters: tuple[float, ...] | None = None  # a scale for each LoRA adapter, if not the scheduler's
    slot: int | None = None  # wait for this very slot
    priority: int = 0  # lower goes first
    cache_reuse: int | None = None  # the shortest cached run to shift into place, if not the policy's
    reports_progress: bool = False
    history: range = range(0)  # the tokens after the system prompt that the conversation's next turn will repeat

    @property
    def generates(self) -> bool:
        return isinstance(self.goal, Generate)


@dataclass(frozen=True, slots=True)
class CacheMiss:
    """Why more of a prompt did not come from the cache."""

    reason: Literal["first_seen", "diverged", "evicted", "not_reusable", "disabled"]
    at: int | None = None  # how many leading tokens an earlier request had too

    def as_json(self) -> dict[str, object]:
        return {"cache_miss": self.reason} | ({} if self.at is None else {"cache_miss_at": self.at})


@dataclass(slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int = 0
    generated_tokens: int = 0
    prompt_seconds: float = 0.0
    generation_seconds: float = 0.0
    shifts: int = 0
    slot: int = -1
    queue_seconds: float = 0.0
    drafted_tokens: int = 0
    accepted_drafts: int = 0
    cache_miss: CacheMiss | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    """Part of the prompt has been evaluated. Sent only to a request that asks for it."""

    index: int
    usage: Usage
    done: int


@dataclass(frozen=True, slots=True)
class Prefilled:
    """The prompt has been evaluated. `index` is the request's place in its submission."""

    index: int
    usage: Usage
    query_results: Sequence[LogprobResult] = ()
    layer_sums: Sequence[Floats] = ()  # for each LayerQuery


@dataclass(frozen=True, slots=True)
class Output:
    index: int
    text: str
    samples: list[SampledToken] = field(default_factory=list)


FinishReason = Literal["end", "stop", "length", "window"]


@dataclass(frozen=True, slots=True)
class Finished:
    index: int
    reason: FinishReason
    usage: Usage
    stop_string: str = ""


Event = Progress | Prefilled | Output | Finished
