"""/api/version, tags, show, ps and pull, for a server with one model."""

from pathlib import Path

from fastapi import Response
from pydantic import AliasChoices, Field, StrictBool

from slotwise.server.api.dialects.ollama.cards import SAMPLER_OPTIONS, Card
from slotwise.server.api.dialects.ollama.wire import CONVENTIONS, NEVER, VERSION, line, own_name, tagged, timestamp
from slotwise.server.api.http.routing import Body, Loaded, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.models.gguf_file import model_stem
from slotwise.server.runtime import Runtime
from slotwise.slots.llama.binding.devices import RAM

router = new_router("Ollama")


class NamingBody(Body):
    model: str = Field("", validation_alias=AliasChoices("model", "name"), max_length=1024)


class OllamaShowBody(NamingBody):
    verbose: bool = Field(False, description="Include long arrays, such as the vocabulary")


class OllamaPullBody(NamingBody):
    stream: StrictBool = True


def _card(runtime: Runtime) -> Card:
    settings = runtime.settings
    # Ollama's clients take a slash for a registry's, so a file goes by its own name.
    name = model_stem(Path(runtime.name).name) if settings.model and not settings.aliases else runtime.name
    return Card(
        tagged(name),
        runtime.model.path,
        runtime.purpose.generates,
        runtime.purpose.embeds and runtime.backend.pooling not in ("rank", "none"),
        runtime.projector.path if runtime.projector else None,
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
    sizes = {place: use.total for place, use in runtime.backend.memory_use().items()}
    loaded = {
        "size": sum(sizes.values()) or listing["size"],
        "size_vram": sum(size for place, size in sizes.items() if place != RAM),
        "expires_at": timestamp(NEVER),
        "context_length": runtime.limits.window,
    }
    return json_reply({"models": [listing | loaded]})


@router.post("/api/show")
async def show(body: OllamaShowBody, runtime: Loaded) -> Response:
    return Response(await runtime.prepare(_card(runtime).show, body.verbose), media_type="application/json")


@router.post("/api/pull")
async def pull(body: OllamaPullBody, runtime: Loaded) -> Response:
    """Many programs pull their model before they use it, so that succeeds for the one that is served."""
    served = _card(runtime).name
    if own_name(body.model).lower() not in (own_name(name).lower() for name in (served, *runtime.settings.aliases)):
        message = f"this server has only '{served}': to download others, start it with --models-allow download"
        raise RequestError(message, 403, "permission_error")
    media_type = CONVENTIONS.framing.media_type if body.stream else "application/json"
    return Response(line({"status": "success"}), media_type=media_type)
