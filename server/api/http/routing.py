"""What a route is written with: JSON in and out, and the values that FastAPI hands to it."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, GetCoreSchemaHandler, ValidationError, model_validator

from slotwise.server.api.http.body import parse_json
from slotwise.server.api.http.context import RequestContext, context_of
from slotwise.server.api.http.errors import ErrorReply, validation_message
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.generations import Generations

Json = dict[str, Any]
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_MOST_BYTES_ON_LOOP = 256 << 10


def _stop_at_first_bad_item(node: Any) -> None:
    """Or a list of a million wrong items would take gigabytes to describe."""
    if isinstance(node, dict):
        if "items_schema" in node or "values_schema" in node:
            node["fail_fast"] = True
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        _stop_at_first_bad_item(child)


class FailFastModel(BaseModel):
    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> Any:
        schema = handler(source)
        _stop_at_first_bad_item(handler.resolve_ref_schema(schema))
        return schema


class Body(FailFastModel):
    """A JSON object in a request. As in llama-server, null means absent and unknown keys are passed over."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


def validated(model: type[M], content: object) -> M:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise RequestError(validation_message(error.errors())) from None


class _StrictJsonRequest(Request):
    model: Any = None  # the type of the route's body

    async def json(self) -> Any:
        data = await self.body()
        if len(data) <= _MOST_BYTES_ON_LOOP:
            return parse_json(data)
        runtime: Runtime | None = getattr(self.app.state, "runtime", None)
        return await (runtime.prepare(self._validated, data) if runtime else asyncio.to_thread(self._validated, data))

    def _validated(self, data: bytes) -> Any:
        """FastAPI would validate on the event loop, but it passes an instance as it is."""
        content = parse_json(data)
        return validated(self.model, content) if hasattr(self.model, "model_validate") else content


class _StrictJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            strict = _StrictJsonRequest(request.scope, request.receive)
            strict.model = self.body_field and self.body_field.field_info.annotation
            return await handle(strict)

        return handle_strictly


def new_router(tag: str) -> APIRouter:
    refusal: Json = {"model": ErrorReply, "description": "The request was refused"}
    return APIRouter(tags=[tag], route_class=_StrictJsonRoute, responses={"4XX": refusal})


def when_ready(request: Request, served: T | None) -> T:
    """What the app serves, or a 503 while it starts or stops."""
    if request.app.state.stopping:
        raise RequestError("The server is shutting down", 503, "unavailable_error")
    if served is None:
        raise RequestError("Loading model", 503, "unavailable_error")
    return served


async def _loaded_runtime(request: Request) -> Runtime:
    runtime: Runtime | None = request.app.state.runtime
    return when_ready(request, runtime)


Loaded = Annotated[Runtime, Depends(_loaded_runtime)]


async def _context(request: Request) -> RequestContext:
    return context_of(request.scope)


async def _owner(request: Request) -> str:
    return context_of(request.scope).owner


async def _generations(request: Request) -> Generations:
    generations: Generations = request.app.state.generations
    return generations


Context = Annotated[RequestContext, Depends(_context)]
Owner = Annotated[str, Depends(_owner)]
AppGenerations = Annotated[Generations, Depends(_generations)]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def json_reply(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")
