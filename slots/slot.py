"""A KV sequence, and the slot that works on one."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field

from slotwise.slots.job import Job, Turn
from slotwise.slots.request import Scope
from slotwise.slots.status import Status
from slotwise.slots.tokens import Media, TokenCache

RESERVED_AHEAD = 128  # cells that a long prompt never lends to others


@dataclass(slots=True, eq=False)
class KvSequence:
    id: int
    cache: TokenCache = field(default_factory=TokenCache)
    cells: array[int] = field(default_factory=lambda: array("i"))  # the ledger's name for each cell
    scope: Scope = (None, ())
    shifted_at: int | None = None
    archived: bool = False  # it has been offered to the RAM and disk caches
    turn: Turn | None = None  # what it was computed for, if the model cannot rewind

    @property
    def dispensable(self) -> bool:
        """A checkpoint that is not worth a full copy: its conversation has gone on, or it is an unlikely guess."""
        return self.turn is not None and (self.turn.continued or len(self.cache) < self.turn.likely_from)

    @property
    def exact(self) -> int:
        """How many cells equal a fresh computation. Those after a context shift attended to text that is now gone."""
        return len(self.cache) if self.shifted_at is None else self.shifted_at


@dataclass(slots=True, eq=False)
class Slot:
    """A job and the sequence it runs in. Prefill, decoding and resuming are all just `pending` work."""

    sequence: KvSequence
    job: Job
    leader: tuple[Slot, int] | None = None  # while FOLLOWING: who computes the shared prefix, and its length
    fetching: object = None  # while FETCHING: the stored prefix, until it has reached the pool
    looked_in_store: bool = False  # RAM and disk are searched once for each start
    fetched: tuple[str, int] | None = None  # for the hit counts: "ram" or "disk", and the tokens that the pool had
    passed_over: int = 0  # steps in a row that had no room for any part of its request

    @property
    def running(self) -> bool:
        return self.job.status is Status.RUNNING

    @property
    def awaits_prefix(self) -> bool:
        """Whether the prefix that it follows or fetches is still on its way."""
        if self.job.status is Status.FOLLOWING and self.leader:
            leader, length = self.leader
            return leader.running and len(leader.sequence.cache) < length <= len(leader.job.tokens)
        return self.job.status is Status.FETCHING and self.fetching is not None

    @property
    def pending(self) -> int:
        return len(self.job.tokens) - len(self.sequence.cache)

    @property
    def reserved(self) -> int:
        """The pending cells that must be free now. Short requests may borrow the rest until the prompt gets there."""
        divisible = self.job.request.unsplit_from is None and not self.job.tokens.media
        return min(self.pending, RESERVED_AHEAD) if divisible else self.pending

    @property
    def next_media(self) -> Media | None:
        return self.job.tokens.media.get(len(self.sequence.cache)) if self.running else None

    @property
    def awaits_encoder(self) -> bool:
        return self.next_media is not None and self.job.encoded is None
