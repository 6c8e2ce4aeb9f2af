"""The page at `/`."""

from importlib.resources import files

from fastapi import Response

from slotwise.server.api.wire import new_router

router = new_router("UI")


@router.get("/", include_in_schema=False)
async def index() -> Response:
    return Response(files("slotwise.webui").joinpath("index.html").read_bytes(), media_type="text/html")
