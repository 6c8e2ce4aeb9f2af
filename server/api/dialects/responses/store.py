"""Recent responses and their output items, in memory, for `previous_response_id` and `item_reference`."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from slotwise.server.errors import RequestError

T = TypeVar("T")

MAX_RESPONSES = 1000
MAX_ITEMS = 50_000
MAX_BYTES = 64 << 20  # of responses, and again of items


@dataclass(frozen=True, slots=True)
class Stored:
    """`items` and `response` are JSON. Each holds its whole conversation, so that evicting one breaks no other."""

    items: bytes
    response: bytes
    output_ids: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.items) + len(self.response)


class _Recent(Generic[T]):
    """Only its owner can reach an entry. The owner who holds the most loses the one that it used least recently."""

    def __init__(self, noun: str, max_entries: int, max_bytes: int, size_of: Callable[[T], int]) -> None:
        self._noun = noun
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._size_of = size_of
        self._entries: dict[str, OrderedDict[str, T]] = defaultdict(OrderedDict)
        self._counts: Counter[str] = Counter()
        self._sizes: Counter[str] = Counter()

    def put(self, owner: str, id: str, entry: T) -> None:
        self.discard(owner, id)
        if (size := self._size_of(entry)) > self._max_bytes:
            return
        self._entries[owner][id] = entry
        self._counts[owner] += 1
        self._sizes[owner] += size
        for held, limit in ((self._counts, self._max_entries), (self._sizes, self._max_bytes)):
            while held.total() > limit:
                largest = max(held, key=held.__getitem__)
                self.discard(largest, next(iter(self._entries[largest])))

    def get(self, owner: str, id: str) -> T:
        if id not in self._entries[owner]:
            message = f"{self._noun} {id[:100]!r} was not found: only recent ones are kept, and none past a restart"
            raise RequestError(message, 404, "not_found_error")
        self._entries[owner].move_to_end(id)
        return self._entries[owner][id]

    def discard(self, owner: str, id: str) -> None:
        if (entry := self._entries[owner].pop(id, None)) is not None:
            self._counts[owner] -= 1
            self._sizes[owner] -= self._size_of(entry)


class ResponseStore:
    """Items are kept apart from their responses: a client refers to every item of a long conversation in each turn."""

    def __init__(self, max_responses: int = MAX_RESPONSES, max_bytes: int = MAX_BYTES) -> None:
        self._responses: _Recent[Stored] = _Recent("response", max_responses, max_bytes, lambda stored: stored.size)
        self.items: _Recent[bytes] = _Recent("item", MAX_ITEMS, max_bytes, len)  # as JSON

    def put(self, owner: str, id: str, stored: Stored) -> None:
        self._responses.put(owner, id, stored)

    def get(self, owner: str, id: str) -> Stored:
        return self._responses.get(owner, id)

    def delete(self, owner: str, id: str) -> None:
        for item_id in self.get(owner, id).output_ids:
            self.items.discard(owner, item_id)
        self._responses.discard(owner, id)
