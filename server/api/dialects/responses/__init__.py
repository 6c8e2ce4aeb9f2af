"""OpenAI's Responses API."""

from slotwise.server.api.dialects.responses import routes
from slotwise.server.api.http.dialect import NAMED_EVENTS, Dialect

DIALECT = Dialect([routes.router], routes.error_body, NAMED_EVENTS, prefixes=("/v1/responses", "/responses"))
