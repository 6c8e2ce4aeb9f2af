"""The operator's choices about how the scheduler behaves."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Drafting:
    ngrams: bool = True
    model: bool = False
    length: int | None = None  # None leaves it to the cost curve
    minimum: int = 0
    ngram_size: int | None = None
    ngram_length: int | None = None
    ngram_hits: int = 1
    head: bool = False  # `model` is the main model's own MTP head, which is never behind


@dataclass(frozen=True, slots=True)
class Policy:
    drafting: Drafting = Drafting()
    stream_pause: float | None = None  # seconds; None chooses a pause that costs prompts little
    continuous: bool = True  # whether prompts start while others generate
    deterministic: bool = False
    max_queue: int = 256  # submissions beyond the slots
    cache_reuse: int = 0
    fetch_share: float = 0.1  # of a prompt, that a stored prefix must save
    archive_when_idle: bool = True
