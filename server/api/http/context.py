"""What the middleware and a route both know of one request."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.types import Scope

from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.errors import describe
from slotwise.server.errors import RequestError
from slotwise.server.tasks.generate import Generation
from slotwise.slots.request import Usage
from slotwise.slots.stopwatch import Stopwatch

KEY = "slotwise"  # in the ASGI scope
HANDOVER = b"x-slotwise-handover"  # a header from a router to its child


@dataclass(slots=True)
class RequestContext:
    dialect: Dialect
    owner: str = ""  # stands for the API key; nothing cached or stored passes from one owner to another
    generation: Generation | None = None
    usages: Sequence[Usage] = ()  # of the work that it caused, for its log line
    id: str = ""
    relayed: bool = False  # to a router's child, which logs and counts it
    label: str = ""  # of the API key
    route: str = ""  # for a request that is refused before it reaches its route
    model: str = ""  # on a router
    error: RequestError | None = None
    stopwatch: Stopwatch = field(default_factory=lambda: Stopwatch("read"))

    def track(self, generation: Generation) -> Generation:
        self.generation, self.usages = generation, generation.usages
        return generation

    def fail(self, exception: Exception) -> RequestError:
        """The error to send, which is also kept for the log line."""
        self.error = describe(exception)
        return self.error

    def handover(self) -> bytes:
        """What a router knows of the request, and its child needs for the log line."""
        return json.dumps([self.id, self.label, self.stopwatch.seconds()]).encode()

    def take_over(self, handover: bytes) -> None:
        self.id, self.label, seconds = json.loads(handover)
        self.stopwatch = Stopwatch("read", seconds)


def context_of(scope: Scope) -> RequestContext:
    context: RequestContext = scope[KEY]
    return context
