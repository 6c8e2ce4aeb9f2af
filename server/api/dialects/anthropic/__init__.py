"""Anthropic's Messages API."""

from slotwise.server.api.dialects.anthropic import messages
from slotwise.server.api.http.dialect import NAMED_EVENTS, Dialect

DIALECT = Dialect([messages.router], messages.error_body, NAMED_EVENTS, prefixes=("/v1/messages",))
