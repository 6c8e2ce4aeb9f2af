"""The web UI's side of the server: its files, its Markdown and its tables."""

from slotwise.server.api.dialects.ui.routes import router
from slotwise.server.api.dialects.ui.site import Site

__all__ = ["Site", "router"]
