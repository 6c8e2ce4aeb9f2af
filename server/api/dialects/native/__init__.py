"""llama-server's own routes."""

from slotwise.server.api.dialects.native import completion, props, slots, streams, tokens
from slotwise.server.api.http.dialect import Dialect

DIALECT = Dialect([completion.router, tokens.router, props.router, slots.router, streams.router])
