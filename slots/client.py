"""Who the running task works for. Threads, memory and slots are shared out by that."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from slotwise.slots.stopwatch import Stopwatch

MAX_HELD_BYTES = 512 << 20  # by one API key's large requests together
_SMALL_BYTES = 1 << 20
_LONGEST_SALT = 4096


@dataclass(slots=True, eq=False)
class Client:
    """One request as its sender sees it, however many submissions it takes."""

    owner: str = ""  # stands for the API key
    size: int = 0  # bytes of body and decoded images; also a guess at the work of preparing it
    admitted: bool = False  # the queue has taken a part of it, and so will take the rest
    budget: "MemoryBudget | None" = None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    async def grow(self, size: int) -> None:
        """Count more bytes of input, and wait until there is room for them."""
        self.size += size
        if self.budget and self.size > _SMALL_BYTES:
            await self.budget.admit(self)


class MemoryBudget:
    """Makes a large request wait while its key's others fill the budget. The oldest never waits, so all get through."""

    def __init__(self) -> None:
        self._held: dict[Client, int] = {}  # oldest first
        self._released = asyncio.Event()

    async def admit(self, client: Client) -> None:
        self._held.setdefault(client, 0)
        while True:
            peers = [other for other in self._held if other.owner == client.owner]
            others = sum(self._held[other] for other in peers if other is not client)
            if peers[0] is client or others + client.size <= MAX_HELD_BYTES:
                self._held[client] = client.size
                return
            await self._released.wait()

    def release(self, client: Client) -> None:
        if self._held.pop(client, None) is not None:
            self._released.set()
            self._released = asyncio.Event()


_current: ContextVar[Client | None] = ContextVar("client", default=None)


def current_client() -> Client:
    """Outside `serving`, each call gives a new one."""
    return _current.get() or Client()


@contextlib.contextmanager
def serving(client: Client) -> Iterator[None]:
    token = _current.set(client)
    try:
        yield
    finally:
        _current.reset(token)
        if client.budget and _current.get() is not client:
            client.budget.release(client)


def scope_of(owner: str, salt: str) -> tuple[str, str]:
    """A scope outlives its request, in every cached prefix, so a long salt is kept only as its digest."""
    return owner, salt if len(salt) <= _LONGEST_SALT else hashlib.sha256(salt.encode()).hexdigest()
