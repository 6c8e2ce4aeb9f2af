"""The web UI's side of the server: its files, and its Markdown."""

from slotwise.server.api.dialects.ui.routes import router
from slotwise.server.api.dialects.ui.site import Site

__all__ = ["Site", "router"]
