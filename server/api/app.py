"""The ASGI application. It answers 503 until `attach` gives it a runtime."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from slotwise.server.api.dialects import embeddings, openai_decisions, ops, rerank, systemone, ui
from slotwise.server.api.dialects.anthropic import messages
from slotwise.server.api.dialects.native import completion, props, slots, tokens
from slotwise.server.api.dialects.openai import chat, completions
from slotwise.server.api.dialects.responses import routes as responses
from slotwise.server.api.http.access import Keys
from slotwise.server.api.http.errors import describe
from slotwise.server.api.http.metrics import Metrics
from slotwise.server.api.http.middleware import RequestMiddleware
from slotwise.server.api.http.routing import error_reply
from slotwise.server.flags.table import Settings
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.constraints import Constraints
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.slot_files import SlotFiles

_ROUTERS = [
    *(chat.router, completions.router, responses.router, messages.router),
    *(systemone.router, openai_decisions.router, embeddings.router, rerank.router),
    *(completion.router, tokens.router, props.router, slots.router, ops.router),
]


async def _refuse(request: Request, error: Exception) -> Response:
    return error_reply(request.scope["path"], describe(error))


def create_app(settings: Settings) -> FastAPI:
    # The interactive docs are off because they load scripts from another host.
    app = FastAPI(title="slotwise", version=version("slotwise"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.settings = settings
    app.state.keys = Keys(settings)
    app.state.metrics = Metrics()
    app.state.runtime = None
    app.state.stopping = False
    app.state.open_requests = 0
    for router in [*_ROUTERS, *([ui.router] if settings.ui else [])]:
        app.include_router(router)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    if settings.ui:
        app.add_middleware(ui.Site, folder=settings.static_path)
    api_paths = [getattr(route, "path", "") for router in _ROUTERS for route in router.routes]
    app.add_middleware(RequestMiddleware, app.state, ["/openapi.json", *api_paths])
    return app


def load_runtime(settings: Settings) -> Runtime:
    """A runtime with everything checked that the flags name. This blocks."""
    runtime = Runtime(settings)
    runtime.service(Decisions)
    runtime.service(SlotFiles)
    runtime.service(Constraints).check_flags()
    return runtime


def attach(app: FastAPI, runtime: Runtime) -> None:
    app.state.metrics.watch(runtime.scheduler)
    app.state.runtime = runtime
