"""/v1/systemone, as llama-server and typesafe-sdk speak it, and /v1/lessons, which teaches its questions."""

from slotwise.server.api.dialects.systemone import lessons
from slotwise.server.api.dialects.systemone.route import router
from slotwise.server.api.http.dialect import Dialect

__all__ = ["DIALECT", "router"]

DIALECT = Dialect([router, lessons.router])
