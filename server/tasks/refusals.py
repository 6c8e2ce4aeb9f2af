"""The scheduler's exceptions, as errors that a client can act on."""

from slotwise.server.errors import RequestError
from slotwise.server.tasks.overflow import too_long
from slotwise.slots.errors import Overloaded, PromptTooLong, Stopped, Unservable
from slotwise.slots.step import StepError


def scheduler_refusal(error: Exception) -> RequestError | None:
    if isinstance(error, PromptTooLong):
        return too_long(error.tokens, error.window)
    if isinstance(error, Overloaded):
        return RequestError(f"{error}; try again shortly, or raise --max-queue", 429, "rate_limit_error")
    if isinstance(error, Stopped):
        return RequestError(str(error), 503, "unavailable_error")
    if isinstance(error, Unservable):
        return RequestError(str(error))
    if isinstance(error, RecursionError):
        return RequestError("the request is nested too deeply")
    if isinstance(error, StepError):
        return RequestError(str(error), 500, "server_error")
    return None
