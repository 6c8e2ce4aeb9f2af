"""What the middleware and a route both know of one request."""

from collections.abc import Sequence
from dataclasses import dataclass

from starlette.types import Scope

from slotwise.server.api.http.dialect import Dialect
from slotwise.server.tasks.generate import Generation
from slotwise.slots.request import Usage

KEY = "slotwise"  # in the ASGI scope


@dataclass(slots=True)
class RequestContext:
    dialect: Dialect
    owner: str = ""  # stands for the API key; nothing cached or stored passes from one owner to another
    generation: Generation | None = None
    usages: Sequence[Usage] = ()  # of the work that it caused, for its log line
    id: str = ""
    relayed: bool = False  # to a router's child, which logs and counts it

    def track(self, generation: Generation) -> Generation:
        self.generation, self.usages = generation, generation.usages
        return generation


def context_of(scope: Scope) -> RequestContext:
    context: RequestContext = scope[KEY]
    return context
