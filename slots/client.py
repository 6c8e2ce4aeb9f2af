"""Who the running task works for. Threads and slots are shared out by that."""

import contextlib
import hashlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

_LONGEST_SALT = 4096


@dataclass(slots=True, eq=False)
class Client:
    """One request as its sender sees it, however many submissions it takes."""

    owner: str = ""  # stands for the API key
    size: int = 0  # bytes of input, as a guess at the work of preparing it
    admitted: bool = False  # the queue has taken a part of it, and so will take the rest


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


def scope_of(owner: str, salt: str) -> tuple[str, str]:
    """A scope outlives its request, in every cached prefix, so a long salt is kept only as its digest."""
    return owner, salt if len(salt) <= _LONGEST_SALT else hashlib.sha256(salt.encode()).hexdigest()
