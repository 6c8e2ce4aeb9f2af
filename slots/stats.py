"""Running counts of the scheduler's work."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(slots=True)
class Stats:
    prompt_tokens: int = 0  # computed, not cached
    prompt_seconds: float = 0.0
    hits: dict[str, int] = field(default_factory=lambda: {"pool": 0, "ram": 0, "disk": 0})  # tokens, by tier
    generated_tokens: int = 0
    generation_seconds: float = 0.0
    first_tokens: int = 0
    first_token_seconds: float = 0.0
    drafts: int = 0
    drafted_tokens: int = 0
    accepted_drafts: int = 0
    steps: int = 0
    failed_steps: int = 0
    spans: int = 0
    step_seconds: float = 0.0
    engine_seconds: float = 0.0  # the part of them spent in the model
    longest_sequence: int = 0
    preemptions: int = 0
    shifts: int = 0
    observe: Callable[[str, float], None] = lambda name, seconds: None  # gets each wait, for histograms

    @property
    def cached_tokens(self) -> int:
        return sum(self.hits.values())
