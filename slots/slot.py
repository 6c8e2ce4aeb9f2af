"""A KV sequence, and the slot that works on one."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field

from slotwise.slots.job import Job, Scope
from slotwise.slots.tokens import Media, TokenCache

__all__ = ["KvSequence", "Scope", "Slot"]


@dataclass(slots=True, eq=False)
class KvSequence:
    id: int
    cache: TokenCache = field(default_factory=TokenCache)
    cells: array[int] = field(default_factory=lambda: array("i"))  # the ledger's name for each cell
    scope: Scope = (None, ())
    shifted_at: int | None = None
    archived: bool = False  # the tiers have been offered it

    @property
    def exact(self) -> int:
        """How much of it equals a fresh computation: shifted cells remember what was removed."""
        return len(self.cache) if self.shifted_at is None else self.shifted_at


@dataclass(slots=True, eq=False)
class Slot:
    """A job and the sequence it runs in. Prefill, decoding and resuming are all just `pending` work."""

    sequence: KvSequence
    job: Job
    running: bool = False  # until then it holds no cells: it is new, waiting or preempted
    leader: tuple[Slot, int] | None = None  # who is computing this job's prefix, and its length
    passed_over: int = 0  # steps in a row that had no room for it
    looked_in_store: bool = False
    fetching: object = None  # the stored prefix that is on its way into the pool
    fetched: tuple[str, int] | None = None  # its tier, and how much the pool had without it

    @property
    def awaits_prefix(self) -> bool:
        if self.leader:
            leader, length = self.leader
            return leader.running and len(leader.sequence.cache) < length <= len(leader.job.tokens)
        return self.fetching is not None

    @property
    def pending(self) -> int:
        return len(self.job.tokens) - len(self.sequence.cache)

    @property
    def next_media(self) -> Media | None:
        return self.job.tokens.media.get(len(self.sequence.cache)) if self.running else None

    @property
    def awaits_encoder(self) -> bool:
        return self.next_media is not None and self.job.encoded is None
