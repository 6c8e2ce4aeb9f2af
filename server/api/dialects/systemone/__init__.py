"""/v1/systemone, as llama-server and typesafe-sdk speak it."""

from slotwise.server.api.dialects.systemone.route import router

__all__ = ["router"]
