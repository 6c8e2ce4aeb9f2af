"""The routes that a router answers itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Annotated, Literal

import orjson
from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from pydantic import Field

from slotwise.server.api.dialects import ops
from slotwise.server.api.dialects.native.props import BUILD
from slotwise.server.api.http.dialect import DATA_EVENTS, data_frame
from slotwise.server.api.http.routing import Body, Json, Owner, json_reply, new_router, when_ready
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.router.downloads import Downloads
from slotwise.server.router.entry import Entry, Status
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.forward import Forward, entry_named
from slotwise.server.router.listing import download_item, model_item
from slotwise.server.router.metrics import parse_page, write_page
from slotwise.server.router.presets import canonical_name
from slotwise.server.router.upstream import exchange

router = new_router("Router")
router.include_in_schema = False  # the routes that these replace describe them
management = new_router("Router")  # these are absent when one model is served

_PEEK_SECONDS = 5
_SUCCESS = {"success": True}


async def fleet_of(request: Request) -> Fleet:
    fleet: Fleet | None = request.app.state.fleet
    return when_ready(request, fleet)


async def _downloads(request: Request) -> Downloads:
    downloads: Downloads = request.app.state.downloads
    return downloads


def _own_lessons(request: Request, owner: Owner) -> list[Json]:
    """It blocks, so FastAPI runs it on a thread."""
    lessons: list[Json] = request.app.state.lessons.listing(owner)
    return lessons


AppFleet = Annotated[Fleet, Depends(fleet_of)]
OwnLessons = Annotated[Sequence[Json], Depends(_own_lessons)]
AppDownloads = Annotated[Downloads, Depends(_downloads)]


class ModelBody(Body):
    model: str = Field(min_length=1)


class DownloadBody(ModelBody):
    sidecars: list[Literal["mmproj"]] = ["mmproj"]


@router.get("/health")
@router.get("/v1/health")
async def health(_: AppFleet) -> Response:
    """Describes the router alone."""
    return json_reply({"status": "ok"})


@router.get("/v1/models")
@router.get("/models")
async def list_models(fleet: AppFleet, downloads: AppDownloads, reload: str = "") -> Response:
    """Loads nothing. With `reload`, it first reads the folder, the cache and the presets again."""
    if not fleet.settings.is_router:
        return Response(entry_named(fleet, "").pages["/v1/models"], media_type="application/json")
    if reload:
        try:
            await fleet.rescan()
        except StartupError as error:
            raise RequestError(f"the models are as they were: {error}", 500, "server_error") from None
    items = [model_item(fleet, downloads, entry) for entry in fleet.entries.values()]
    items += [download_item(one) for name, one in downloads.running.items() if name not in fleet.entries]
    return json_reply({"object": "list", "data": items})


@router.get("/v1/models/{name:path}")
async def get_model(name: str, fleet: AppFleet, downloads: AppDownloads) -> Response:
    entry = entry_named(fleet, name, 404)
    if fleet.settings.is_router:
        return json_reply(model_item(fleet, downloads, entry))
    if name not in (entry.name, *entry.spec.aliases):
        raise RequestError(f"there is no model {name!r}; this server has {entry.name!r}", 404, "not_found_error")
    return json_reply(entry.info)


@router.get("/models/sse")
async def model_events(request: Request, fleet: AppFleet) -> Response:
    async def frames() -> AsyncIterator[bytes]:
        request.app.state.open_requests -= 1  # it never ends, so a shutdown must not wait for it
        try:
            with fleet.events.listening() as events:
                yield DATA_EVENTS.ping  # from here on, the client misses nothing
                async for event in events:
                    yield data_frame(event)
        finally:
            request.app.state.open_requests += 1

    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingResponse(frames(), headers=headers, media_type=DATA_EVENTS.media_type)


@management.post("/models/load")
async def load_model(body: ModelBody, fleet: AppFleet) -> Response:
    """Answers once loading has begun. /models and /models/sse tell when the model is ready."""
    entry = entry_named(fleet, body.model, 404)
    if entry.status is not Status.UNLOADED or entry.tickets:
        raise RequestError("model is already running")
    if not fleet.has_room_for(entry):
        raise RequestError("model limit reached: every loaded model is busy or pinned", 500, "server_error")
    loading = fleet.load(entry)
    while entry.status is Status.UNLOADED and not loading.done():  # another model may have to leave first
        await asyncio.wait([loading], timeout=0.02)
    if loading.done():
        loading.result()
    return json_reply(_SUCCESS)


@management.post("/models/unload")
async def unload_model(body: ModelBody, fleet: AppFleet, downloads: AppDownloads) -> Response:
    """Also stops a download."""
    if download := downloads.running.get(canonical_name(body.model)):
        await downloads.stop(download)
    elif (entry := entry_named(fleet, body.model)).status is Status.UNLOADED and not entry.tickets:
        raise RequestError("model is not running")
    else:
        await fleet.unload(entry)
    return json_reply(_SUCCESS)


@management.post("/models")
async def download_model(body: DownloadBody, _: AppFleet, downloads: AppDownloads) -> Response:
    """Answers once the hub has a file for it, and downloads in the background. Needs --models-allow download."""
    await anext(downloads.start(body.model, bool(body.sidecars)).follow(), None)
    return json_reply(_SUCCESS)


@management.delete("/models")
async def delete_model(fleet: AppFleet, downloads: AppDownloads, model: str = "", sidecar: str = "") -> Response:
    """Needs --models-allow delete."""
    if sidecar:
        raise RequestError("sidecar: a projector is deleted only with the last model that uses it")
    await downloads.delete(entry_named(fleet, model))
    return json_reply(_SUCCESS)


@router.get("/props")
async def props(fleet: AppFleet, model: str = "", lessons: OwnLessons = ()) -> Response:
    """A model's, which does not wake it; or without `model`, the router's."""
    if model or not fleet.settings.is_router:
        entry = entry_named(fleet, model)
        own = {"lessons": lessons}  # a peek does not use the caller's key
        if page := await _peek(fleet, entry, "/props"):
            return json_reply(orjson.loads(page) | own)
        if Status.SLEEPING in (entry.status, entry.stopping_to) or not fleet.settings.is_router:
            return json_reply(orjson.loads(entry.pages["/props"]) | own | {"is_sleeping": True})
        return Forward(fleet, entry)
    return json_reply(
        {
            "role": "router",
            "max_instances": fleet.settings.models_max,
            "models_autoload": fleet.settings.models_autoload,
            "model_alias": "slotwise",
            "model_path": "none",
            "default_generation_settings": {"params": None, "n_ctx": 0},
            "ui_settings": {},
            "build_info": BUILD,
            "cors_proxy_enabled": False,
        }
    )


@router.get("/metrics")
async def metrics(request: Request, fleet: AppFleet, model: str = "") -> Response:
    """Every model's, with a `model` label; or one model's, without. It loads and wakes nothing."""
    alone = entry_named(fleet, model) if model or not fleet.settings.is_router else None
    own = await ops.metrics(request)
    entries = [alone] if alone else list(fleet.entries.values())

    async def refresh(entry: Entry) -> None:
        if (child := entry.ready) and (page := await _peek(fleet, entry, "/metrics")) and entry.ready is child:
            entry.totals.update(page)

    await asyncio.gather(*map(refresh, entries))
    families = [one for entry in entries for one in entry.totals.families({} if alone else {"model": entry.name})]
    if not alone:
        families += [*parse_page(bytes(own.body)), *_of_models(entries)]
    del own.headers["content-length"]
    return Response(write_page(families), headers=own.headers)


def _of_models(entries: list[Entry]) -> Iterator[Metric]:
    status = GaugeMetricFamily("slotwise_model_status", "1 for each model's status", labels=["model", "status"])
    waiting = GaugeMetricFamily("slotwise_model_waiting", "Requests that wait for their model", labels=["model"])
    events = CounterMetricFamily("slotwise_model_events", "Loads, evictions and failures", labels=["model", "event"])
    for entry in entries:
        waiting.add_metric([entry.name], len(entry.waiting))
        for one in Status:
            status.add_metric([entry.name, one], entry.status is one)
        for event in ("load", "eviction", "failure"):
            events.add_metric([entry.name, event], entry.counts[event])
    yield from (status, waiting, events)


async def _peek(fleet: Fleet, entry: Entry, path: str) -> bytes | None:
    """Ask a loaded model, without counting as a request to it."""
    with contextlib.suppress(OSError):  # which a timeout is too
        if child := entry.ready:
            key = [(b"x-api-key", fleet.children.key.encode())]
            async with asyncio.timeout(_PEEK_SECONDS), exchange(child, "GET", path.encode(), key) as reply:
                return await reply.body() if reply.status == 200 else None
    return None
