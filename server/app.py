"""The ASGI application. It answers 503 until `app.state.runtime` is set."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from slotwise.server.api import ops, ui
from slotwise.server.api.exchange import Exchange, error_response
from slotwise.server.api.failures import describe
from slotwise.server.api.metrics import Metrics
from slotwise.server.api.openai import chat, completions
from slotwise.server.flags.table import Settings


async def _refuse(_: Request, error: Exception) -> Response:
    return error_response(describe(error))


def create_app(settings: Settings) -> FastAPI:
    # The interactive docs are off because they load scripts from another host.
    app = FastAPI(title="slotwise", version=version("slotwise"), docs_url=None, redoc_url=None)
    app.state.runtime = None
    app.state.metrics = Metrics()
    for dialect in (chat, completions, ops):
        app.include_router(dialect.router)
    if settings.ui:
        app.include_router(ui.router)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    app.add_middleware(Exchange)
    return app
