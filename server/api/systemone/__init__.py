"""/v1/systemone, as llama-server and typesafe-sdk speak it."""

from slotwise.server.api.systemone.route import router

__all__ = ["router"]
