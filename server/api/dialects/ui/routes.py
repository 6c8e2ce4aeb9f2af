"""/ui/markdown"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from fastapi import Response
from pydantic import Field, model_validator

from slotwise.server.api.http.routing import Body, Json, json_reply, new_router

MAX_CHARACTERS = 200_000

router = new_router("UI")
# A thread of its own, so that pages never hold up the preparing of prompts.
_renderer = ThreadPoolExecutor(1, "markdown")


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
    return json_reply(await asyncio.get_running_loop().run_in_executor(_renderer, _render, body))


def _render(body: MarkdownBody) -> list[Json]:
    from slotwise.server.api.dialects.ui import markdown  # slow to import, and most servers never show the page

    return [markdown.render(text, body.growing) for text in body.texts]
