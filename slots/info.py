"""What the scheduler tells the rest of the program about its slots and its KV pool."""

from dataclasses import dataclass

from slotwise.slots.request import Generate, Scope, Usage
from slotwise.slots.tokens import TokenCache


@dataclass(frozen=True, slots=True)
class SlotInfo:
    """The request that a slot has, or had last. `usage` and `tokens` follow it as it runs, and are only to be read."""

    job_id: int
    busy: bool
    scope: Scope
    goal: Generate
    usage: Usage
    tokens: TokenCache  # its prompt and its reply so far
    length: int  # how many of those are computed, or all of them once it is over
    pos_next: int
    shared: int = 0  # KV cells that another sequence holds too


@dataclass(frozen=True, slots=True)
class PoolInfo:
    cells: int
    free: int
    pinned: int  # cells that running requests hold; the others in use are cache
    idle_sequences: int
    stored_bytes: dict[str, int]  # by tier
    generating: int  # requests that hold a slot
    scoring: int  # requests that hold a lane
    queued: int
