"""One model of a router, and how it stands."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

import orjson

from slotwise.server.api.http.routing import Json
from slotwise.server.errors import RequestError
from slotwise.server.router.catalogue import ModelSpec
from slotwise.server.router.children import Child
from slotwise.server.router.memory import Needs
from slotwise.server.router.metrics import Totals

_LONGEST_BACK_OFF = 60  # seconds; a model that has stayed up for as long starts again with none


class Status(StrEnum):
    UNLOADED = "unloaded"
    LOADING = "loading"
    LOADED = "loaded"
    SLEEPING = "sleeping"  # it has no process, but any request wakes it


@dataclass(eq=False, slots=True)
class Entry:
    """Only the Fleet and its Runner change it."""

    spec: ModelSpec
    status: Status = Status.UNLOADED
    child: Child | None = None
    gone: asyncio.Future[str] | None = None  # ends with its latest child, and says why if that failed
    withdrawn: bool = False  # from the catalogue
    stopping_to: Status | None = None  # while its child exits
    tickets: set[asyncio.Future[Child]] = field(default_factory=set)  # a request's is done once it may go to the child
    used_at: float = 0  # for eviction
    idle_since: float = 0
    keep_seconds: float = math.inf  # how long it stays after its last request
    timer: asyncio.TimerHandle | None = None
    needs: Needs = field(default_factory=Needs)
    progress: Json | None = None  # of its loading, once its child has begun
    short_of: str = ""  # the memory that its child waits for
    pages: dict[str, bytes] = field(default_factory=dict)  # its child's last answers to GET, by path
    adapter_scales: tuple[float, ...] = ()  # as POST /lora-adapters left them in its last child
    totals: Totals = field(default_factory=Totals)
    counts: Counter[str] = field(default_factory=Counter)  # of each load, eviction and failure
    loaded_at: float = math.inf
    exit_code: int | None = None  # of a failure
    failure: str = ""
    failures: int = 0  # in a row
    retry_at: float = 0

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def running(self) -> bool:
        """It has a process."""
        return self.status in (Status.LOADING, Status.LOADED)

    @property
    def ready(self) -> Child | None:
        return self.child if self.status is Status.LOADED and not self.stopping_to else None

    @property
    def waiting(self) -> list[asyncio.Future[Child]]:
        return [ticket for ticket in self.tickets if not ticket.done()]

    @property
    def busy(self) -> bool:
        return any(ticket.done() for ticket in self.tickets)

    @property
    def info(self) -> Json:
        """Its item of /v1/models, as its child last wrote it."""
        return dict(orjson.loads(self.pages["/v1/models"])["data"][0]) if self.pages else {}

    @property
    def stays(self) -> tuple[float, Status]:
        """For how many idle seconds it stays loaded, and what it then becomes."""
        if self.spec.pinned:
            return math.inf, Status.UNLOADED
        sleep, keep = self.spec.settings.sleep_idle_seconds, self.keep_seconds
        return (sleep, Status.SLEEPING) if 0 < sleep < keep else (keep, Status.UNLOADED)

    @property
    def expires_at(self) -> float:
        """When it leaves memory if no request comes, in Unix seconds. Infinite if it stays."""
        return time.time() + self.stays[0] - (0 if self.tickets else time.monotonic() - self.idle_since)

    def refuse_waiting(self, error: RequestError) -> None:
        for ticket in self.waiting:
            ticket.set_exception(error)
            self.tickets.discard(ticket)

    def record_failure(self, exit_code: int, cause: str) -> None:
        """The first failure is retried at once. Each one after it doubles the wait."""
        now = time.monotonic()
        self.counts["failure"] += 1
        self.failures = 1 if now - self.loaded_at > _LONGEST_BACK_OFF else self.failures + 1
        self.retry_at = now + (min(2 ** (self.failures - 2), _LONGEST_BACK_OFF) if self.failures > 1 else 0)
        what = "failed to load" if self.status is Status.LOADING else "crashed"
        self.exit_code, self.failure = exit_code, f"model {self.name!r} {what}: {cause}"

    def check_back_off(self) -> None:
        if (seconds := self.retry_at - time.monotonic()) > 0:
            message = f"{self.failure}; after {self.failures} failures it is not tried for {math.ceil(seconds)} s"
            raise RequestError(message, 503, "unavailable_error")
