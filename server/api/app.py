"""The ASGI application. It answers 503 until `attach` gives it a runtime."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from slotwise.server.api import apply_template
from slotwise.server.api.dialects import (
    anthropic,
    embeddings,
    native,
    openai,
    openai_decisions,
    ops,
    rerank,
    responses,
    systemone,
    ui,
)
from slotwise.server.api.dialects.ollama import dialect as ollama
from slotwise.server.api.dialects.ollama.wire import Greeting
from slotwise.server.api.dialects.responses.store import ResponseStore
from slotwise.server.api.http.access import Keys
from slotwise.server.api.http.context import context_of
from slotwise.server.api.http.metrics import Metrics
from slotwise.server.api.http.middleware import RequestMiddleware
from slotwise.server.flags.table import Settings
from slotwise.server.loading.progress import Listener
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.constraints import Constraints
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.generations import Generations
from slotwise.server.tasks.slot_files import SlotFiles

DIALECTS = [
    *(openai.DIALECT, responses.DIALECT, anthropic.DIALECT, systemone.DIALECT, openai_decisions.DIALECT),
    *(embeddings.DIALECT, rerank.DIALECT, native.DIALECT, ollama.DIALECT, ops.DIALECT, apply_template.DIALECT),
]


async def _refuse(request: Request, error: Exception) -> Response:
    context = context_of(request.scope)
    return context.dialect.error_reply(context.fail(error))


def create_app(settings: Settings) -> FastAPI:
    # The interactive docs are off because they load scripts from another host.
    app = FastAPI(title="slotwise", version=version("slotwise"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.settings = settings
    app.state.keys = Keys(settings)
    app.state.metrics = Metrics()
    app.state.runtime = None
    app.state.stopping = False
    app.state.open_requests = 0
    app.state.generations = Generations()
    app.state.responses = ResponseStore()
    routers = [router for dialect in DIALECTS for router in dialect.routers]
    for router in [*routers, *([ui.router] if settings.ui else [])]:
        app.include_router(router)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    if settings.ui:
        app.add_middleware(ui.Site, folder=settings.static_path)
    app.add_middleware(Greeting)
    api_paths = [getattr(route, "path", "") for router in routers for route in router.routes]
    app.add_middleware(RequestMiddleware, app.state, ["/openapi.json", *api_paths], DIALECTS)
    return app


def load_runtime(settings: Settings, on_progress: Listener | None = None) -> Runtime:
    """A runtime with everything checked that the flags name. This blocks."""
    runtime = Runtime(settings, on_progress)
    try:
        check_flags(runtime)
    except BaseException:
        runtime.close()
        raise
    return runtime


def check_flags(runtime: Runtime) -> None:
    """Read the files and folders that only some routes need, so that a bad one is refused at the start."""
    runtime.service(Decisions)
    runtime.service(SlotFiles)
    runtime.service(Constraints).check_flags()


def attach(app: FastAPI, runtime: Runtime) -> None:
    app.state.metrics.watch(runtime.scheduler)
    app.state.runtime = runtime
