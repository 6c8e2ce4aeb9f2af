"""A request's log line. It holds names from the API, counts and times: nothing that a client typed."""

import logging
import re
from collections.abc import Sequence
from functools import cache

from pydantic import BaseModel
from starlette.types import Scope

from slotwise.server.api.http.context import RequestContext
from slotwise.server.api.http.routing import FailFastModel, Json
from slotwise.server.errors import RequestError
from slotwise.slots.request import Usage
from slotwise.slots.stopwatch import whole_milliseconds

log = logging.getLogger("slotwise")

_PARAMETERS = frozenset({"action", "api", "conv_id", "from"})  # of queries
_LEADING_PATH = re.compile(r"[\w.]{1,200}")


def route_of(scope: Scope) -> str:
    """The route's pattern, since the path is the client's text."""
    return getattr(scope.get("route"), "path", "other")


def log_request(scope: Scope, context: RequestContext, status: int, seconds: dict[str, float]) -> None:
    route, times = context.route or route_of(scope), whole_milliseconds(seconds)
    named = {"id": context.id, "key": context.label, "model": context.model}
    fields: Json = {name: value for name, value in named.items() if value} | {"status": status}
    if context.error:
        fields |= _error_fields(context.error)
    if context.usages:
        fields |= _work_fields(context.usages)
    fields |= {"ms": sum(times.values())} | {f"{phase}_ms": time for phase, time in times.items()}
    # Health checks, scrapes and the page's polling would drown the rest.
    uneventful = status == 503 or (status in (200, 304) and not context.error)
    routine = (scope["method"] != "POST" and uneventful) or (route.startswith("/ui/") and not context.error)
    log.log(logging.DEBUG if routine else logging.INFO, "%s %s", scope["method"], route, extra={"fields": fields})


def _work_fields(usages: Sequence[Usage]) -> Json:
    miss = usages[0].cache_miss
    return {
        "prompt": sum(usage.prompt_tokens for usage in usages),
        "cached": sum(usage.cached_tokens for usage in usages),
        **(miss.as_json() if miss else {}),
        "generated": sum(usage.generated_tokens for usage in usages),
    }


def _error_fields(error: RequestError) -> Json:
    fields: Json = {"error": error.kind}
    if field := _field_at_fault(error):
        fields["field"] = field
    return fields | {name: error.details[name] for name in ("n_prompt_tokens", "n_ctx") if name in error.details}


def _field_at_fault(error: RequestError) -> str:
    """A path may hold indices, and keys that the client chose. Whatever is not a name in the API becomes a star."""
    if not (path := _LEADING_PATH.match(error.field or (str(error) if error.status < 500 else ""))):
        return ""
    known = _field_names(FailFastModel) | _PARAMETERS
    parts = [part if part in known else "*" for part in path[0].rstrip(".").split(".")]
    return "" if parts[0] == "*" else ".".join(parts)


@cache
def _field_names(model: type[BaseModel]) -> frozenset[str]:
    """Those of a model, and of all that derive from it."""
    own = {field.alias or name for name, field in model.model_fields.items()}
    return frozenset(own.union(*map(_field_names, model.__subclasses__())))
