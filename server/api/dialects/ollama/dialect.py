"""All of Ollama's routes, for a server with one model."""

from dataclasses import replace

from slotwise.server.api.dialects.ollama import embed, generate, models
from slotwise.server.api.dialects.ollama.wire import CONVENTIONS

DIALECT = replace(CONVENTIONS, routers=[generate.router, embed.router, models.router])
