"""A router's ASGI application: the single server's, with the routes that need a model passed on to one."""

import asyncio
import contextlib
import logging
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import APIRoute

from slotwise.server.api.app import DIALECTS, create_app
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.router import ollama, routes
from slotwise.server.router.catalogue import ModelSpec
from slotwise.server.router.children import Children
from slotwise.server.router.downloads import Downloads
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.forward import Forward, entry_named, read_fields
from slotwise.server.router.runner import lessons_path
from slotwise.server.tasks.decide.lesson_store import LessonStore

log = logging.getLogger("slotwise")

# These need no model. Streams and stored responses are kept in the router, so that they outlive a swap.
_ANSWERED_HERE = ("/v1/stream", "/v1/responses/{", "/api/version")


async def forward(request: Request) -> Response:
    fleet, fields = await routes.fleet_of(request), await read_fields(request)
    entry = entry_named(fleet, fields.get("model") or request.query_params.get("model"))
    return Forward(fleet, entry, bool(fields.get("stream")), await request.body())


def create_router_app(settings: Settings) -> FastAPI:
    """It answers 503 outside `routing`."""
    app = create_app(settings)
    app.state.fleet = app.state.downloads = None
    forwarded = APIRouter(include_in_schema=False)
    for route in (route for dialect in DIALECTS for router in dialect.routers for route in router.routes):
        if isinstance(route, APIRoute) and not route.path.startswith(_ANSWERED_HERE):
            forwarded.add_api_route(route.path, forward, methods=route.methods)
    own = [routes.router, ollama.router, *([routes.management] if settings.is_router else []), forwarded]
    # The first route that matches wins. Those behind still describe the API in /openapi.json.
    app.router.routes[:0] = [route for router in own for route in router.routes]
    return app


@contextlib.asynccontextmanager
async def routing(app: FastAPI, specs: list[ModelSpec]) -> AsyncIterator[asyncio.Future[None]]:
    """Gives a future that ends only if the server cannot go on. On leaving, stop every child."""
    settings: Settings = app.state.settings
    if 0 < settings.models_max < (count := sum(spec.load_on_startup for spec in specs)):
        raise StartupError(f"{count} models have load-on-startup, but --models-max is {settings.models_max}")
    if settings.is_router:
        log.info("models: %s", ", ".join(spec.name for spec in specs) or "none yet")
    async with contextlib.AsyncExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-", ignore_cleanup_errors=True))
        except OSError as error:
            raise StartupError(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from None
        children = Children(Path(folder))
        app.state.lessons = LessonStore(lessons_path(settings, children))
        fleet = Fleet(app.state, children, specs)
        app.state.downloads = downloads = Downloads(fleet)
        for closing in (children, fleet, downloads):
            stack.push_async_callback(closing.close)
        starting = asyncio.create_task(_start(app, fleet))
        stack.callback(starting.cancel)
        yield starting
        if starting.done():
            starting.result()


async def _start(app: FastAPI, fleet: Fleet) -> None:
    entries = [entry for entry in fleet.entries.values() if entry.spec.load_on_startup]
    loads = [fleet.load(entry) for entry in entries]
    if not loads:
        fleet.children.start_spare(0)
    if not fleet.settings.is_router:  # as without sleep, the server is ready when its model is
        try:
            await asyncio.shield(loads[0])
        except RequestError as error:
            raise StartupError(str(error)) from None
    app.state.fleet = fleet
    await asyncio.Future()
