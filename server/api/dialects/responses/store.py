"""Recent responses, in memory, for `previous_response_id`."""

from collections import OrderedDict
from dataclasses import dataclass

from slotwise.server.errors import RequestError

MAX_RESPONSES = 1000
MAX_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Stored:
    """Both are JSON. Each holds its whole conversation, so that evicting one breaks no other."""

    items: bytes
    response: bytes

    @property
    def size(self) -> int:
        return len(self.items) + len(self.response)


class ResponseStore:
    """Only its owner can reach a response. The least recently used go first."""

    def __init__(self, max_responses: int = MAX_RESPONSES, max_bytes: int = MAX_BYTES) -> None:
        self._max_responses = max_responses
        self._max_bytes = max_bytes
        self._stored: OrderedDict[tuple[str, str], Stored] = OrderedDict()
        self._size = 0

    def put(self, owner: str, id: str, stored: Stored) -> None:
        if stored.size > self._max_bytes:
            return
        self._stored[owner, id] = stored
        self._size += stored.size
        while len(self._stored) > self._max_responses or self._size > self._max_bytes:
            self.delete(*next(iter(self._stored)))

    def get(self, owner: str, id: str) -> Stored:
        if (owner, id) not in self._stored:
            message = f"response {id[:100]!r} was not found: only recent ones are kept, and none past a restart"
            raise RequestError(message, 404, "not_found_error")
        self._stored.move_to_end((owner, id))
        return self._stored[owner, id]

    def delete(self, owner: str, id: str) -> None:
        self._size -= self.get(owner, id).size
        del self._stored[owner, id]
