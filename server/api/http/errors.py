"""Any exception, as an error that a client can act on."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from slotwise.server.errors import RequestError
from slotwise.server.tasks.refusals import scheduler_refusal

log = logging.getLogger("slotwise")

_KINDS = {404: "not_found_error"}
_TYPE_LABELS = {"str", "int", "float", "bool", "constrained-str", "constrained-int"}


class ErrorDetail(BaseModel):
    code: int
    message: str
    type: str


class ErrorReply(BaseModel):
    error: ErrorDetail


def describe(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, RequestValidationError):
        return RequestError(validation_message(error.errors()))
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, RequestError):  # FastAPI wraps what the body's parser raises
            return error.__cause__
        return RequestError(error.detail, error.status_code, _KINDS.get(error.status_code, "invalid_request_error"))
    if refusal := scheduler_refusal(error):
        return refusal
    log.error("a request failed", exc_info=error)
    return RequestError(f"internal error: {type(error).__name__}", 500, "server_error")


def validation_message(problems: Sequence[Any]) -> str:
    """A value that fits no branch of a union fails once for each; the deepest failure is the telling one."""
    labels = _TYPE_LABELS | _model_names(BaseModel)
    problem = max(problems, key=lambda problem: (len(_path(problem, labels)), problem["type"] == "too_long"))
    if problem["type"] == "json_invalid":
        return f"the body is not valid JSON: {problem['ctx']['error']} at character {problem['loc'][-1]}"
    message = str(problem["msg"]).removeprefix("Value error, ")
    if path := _path(problem, labels):
        return f"{'.'.join(path)}: {message}"
    return message if problem["type"] == "value_error" else "the body must be a JSON object"


@cache
def _model_names(model: type[BaseModel]) -> frozenset[str]:
    own = {model.__name__} if model.__module__.startswith("slotwise.") else set()
    return frozenset(own.union(*map(_model_names, model.__subclasses__())))


def _path(problem: Any, labels: set[str]) -> list[str]:
    """Without the `labels` that pydantic puts in for the branches of a union."""
    parts = [str(part) for part in problem["loc"]]
    return [
        part for part in parts[parts[:1] in (["body"], ["query"], ["path"]) :] if "[" not in part and part not in labels
    ]
