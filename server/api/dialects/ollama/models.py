"""/api/version, tags, show, ps and pull, for a server with one model."""

import math
from collections.abc import Mapping

from fastapi import Response
from pydantic import Field, StrictBool

from slotwise.server.api.dialects.ollama.cards import Card, listed_name
from slotwise.server.api.dialects.ollama.wire import (
    CONVENTIONS,
    SAMPLER_OPTIONS,
    VERSION,
    line,
    own_name,
    timestamp,
)
from slotwise.server.api.http.routing import Body, Json, Loaded, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.flags.table import Settings
from slotwise.server.runtime import Runtime
from slotwise.slots.llama.binding.devices import RAM
from slotwise.slots.llama.binding.memory import MemoryUse

router = new_router("Ollama")

_NEVER = 7_258_118_400.0  # the year 2200, as the expiry of a model that stays


class NamingBody(Body):
    model: str = Field("", max_length=1024)
    name: str = Field("", max_length=1024, description="The older name of `model`, which Ollama's command still fills")

    @property
    def wanted(self) -> str:
        return own_name(self.model or self.name)


class OllamaShowBody(NamingBody):
    verbose: bool = Field(False, description="Include long arrays, such as the vocabulary")


class OllamaPullBody(NamingBody):
    stream: StrictBool = True


def _card(runtime: Runtime) -> Card:
    return Card(
        listed_name(runtime.name, runtime.settings),
        runtime.model.path,
        runtime.purpose.generates,
        runtime.purpose.embeds and runtime.backend.pooling not in ("rank", "none"),
        runtime.projector is not None,
        runtime.template.source if runtime.purpose.generates else "",
        runtime.system_prompt,
        {"num_ctx": runtime.limits.window} | {name: getattr(runtime.sampling, name) for name in SAMPLER_OPTIONS},
    )


@router.get("/api/version")
async def version() -> Response:
    """The version of Ollama's API that is spoken."""
    return json_reply({"version": VERSION})


@router.get("/api/tags")
async def tags(runtime: Loaded) -> Response:
    return json_reply({"models": [await runtime.prepare(_card(runtime).listing)]})


@router.get("/api/ps")
async def running(runtime: Loaded) -> Response:
    listing = await runtime.prepare(_card(runtime).listing)
    return json_reply({"models": [as_running(listing, runtime.backend.memory_use(), runtime.limits.window, math.inf)]})


def as_running(listing: Json, uses: Mapping[str, MemoryUse], window: int, expires_at: float) -> Json:
    return listing | {
        "size": sum(use.total for use in uses.values()) or listing["size"],
        "size_vram": sum(use.total for place, use in uses.items() if place != RAM),
        "expires_at": timestamp(min(expires_at, _NEVER)),
        "context_length": window,
    }


@router.post("/api/show")
async def show(body: OllamaShowBody, runtime: Loaded) -> Response:
    return Response(await runtime.prepare(_card(runtime).show, body.verbose), media_type="application/json")


@router.post("/api/pull")
async def pull(body: OllamaPullBody, runtime: Loaded) -> Response:
    """Many programs pull their model before they use it, so that succeeds for the one that is served."""
    return pull_of_served(body, runtime.name, runtime.settings)


def pull_of_served(body: OllamaPullBody, name: str, settings: Settings) -> Response:
    served = listed_name(name, settings)
    if body.wanted.lower() not in (own_name(one).lower() for one in (name, served, *settings.aliases)):
        message = f"this server has only '{served}': to download others, start a router with --models-allow download"
        raise RequestError(message, 403, "permission_error")
    return pulled(body.stream)


def pulled(stream: bool) -> Response:
    media_type = CONVENTIONS.framing.media_type if stream else "application/json"
    return Response(line({"status": "success"}), media_type=media_type)
