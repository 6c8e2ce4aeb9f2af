"""/ui/markdown and /ui/table"""

from typing import Annotated

from fastapi import Request, Response
from pydantic import Field, model_validator

from slotwise.server.api.dialects.ui.table import table_json
from slotwise.server.api.http.routing import Body, new_router
from slotwise.server.markdown.bounded import render_all
from slotwise.server.preparing import Preparers

MAX_CHARACTERS = 200_000

router = new_router("UI")
_threads = Preparers()  # of its own, so that pages never hold up the preparing of prompts


class MarkdownBody(Body):
    texts: Annotated[list[str], Field(max_length=100)]
    growing: bool = Field(False, description="More text will follow: say which blocks can no longer change")

    @model_validator(mode="after")
    def _bounded(self) -> "MarkdownBody":
        if sum(map(len, self.texts)) > MAX_CHARACTERS:
            raise ValueError(f"texts: the limit is {MAX_CHARACTERS} characters in all")
        return self


@router.post("/ui/markdown", include_in_schema=False)
async def markdown(body: MarkdownBody) -> Response:
    trees = await _threads.run(render_all, body.texts, body.growing)
    return Response(b"[" + b",".join(trees) + b"]", media_type="application/json")


@router.post("/ui/table", include_in_schema=False)
async def table(request: Request, name: str = "", delimiter: str = "", header: str = "") -> Response:
    """The body is the file."""
    content = await _threads.run(table_json, await request.body(), name, delimiter, header)
    return Response(content, media_type="application/json")
