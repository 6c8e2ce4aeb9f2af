"""OpenAI chat and text completions."""

from slotwise.server.api.dialects.openai import chat, completions
from slotwise.server.api.http.dialect import Dialect

DIALECT = Dialect([chat.router, completions.router])
