"""Ollama's routes on a router: listing, `keep_alive` and pulling. A model's own process writes the replies."""

import asyncio
import contextlib
import hashlib
import logging
import math
import time
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from slotwise.server.api.dialects.ollama.cards import Card, listed_name
from slotwise.server.api.dialects.ollama.models import (
    OllamaPullBody,
    OllamaShowBody,
    as_running,
    pull_of_served,
    pulled,
)
from slotwise.server.api.dialects.ollama.wire import CONVENTIONS, LOAD_HEADER, keep_alive_seconds, line, load_reply
from slotwise.server.api.http.routing import Context, Json, json_reply, new_router
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import sampling_choices
from slotwise.server.models.child import run_in_child
from slotwise.server.router.downloads import Progress
from slotwise.server.router.entry import Entry, Status
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.forward import Forward, autoloads, entry_named, read_fields
from slotwise.server.router.routes import AppDownloads, AppFleet

log = logging.getLogger("slotwise")
router = new_router("Ollama")
router.include_in_schema = False  # the routes that these replace describe them

_DEFAULT_KEEP = 300.0  # seconds
_PROMPTS = {"/api/chat": ("messages",), "/api/generate": ("prompt", "suffix")}
# Walking a vocabulary holds the GIL, so one thread does it for all clients.
_reader = ThreadPoolExecutor(1, "cards")
_child_starter = ThreadPoolExecutor(1, "vocabularies")


def _card(entry: Entry) -> Card:
    spec, settings, seen = entry.spec, entry.spec.settings, entry.spec.preview
    window = entry.info["meta"]["n_ctx"] if entry.pages else None
    return Card(
        ("hf.co/" if spec.source == "cache" else "") + listed_name(entry.name, settings),
        spec.found.path if spec.found else None,
        seen.purpose in ("chat", "decisions") and "text" in seen.outputs,
        seen.purpose == "embeddings",
        seen.sees,
        settings.chat_template or "",
        settings.system_prompt or "",
        sampling_choices(settings) | ({"num_ctx": window} if window else {}),
        settings.chat_template_file,
    )


async def _listings(entries: Iterable[Entry]) -> dict[Entry, Json]:
    """Some clients ask about every model that is listed, so one that cannot be read is left out."""
    listings = {}
    for entry in list(entries):
        with contextlib.suppress(RequestError):
            listings[entry] = await asyncio.wrap_future(_reader.submit(_card(entry).listing))
    return listings


@router.get("/api/tags")
async def tags(fleet: AppFleet) -> Response:
    return json_reply({"models": list((await _listings(fleet.entries.values())).values())})


@router.get("/api/ps")
async def running(fleet: AppFleet) -> Response:
    listings = await _listings(entry for entry in fleet.entries.values() if entry.ready)
    loaded = [(listing, entry.needs.taken, entry.expires_at) for entry, listing in listings.items()]
    return json_reply({"models": [as_running(one, it.uses, it.limits.window, end) for one, it, end in loaded if it]})


@router.post("/api/show")
async def show(body: OllamaShowBody, fleet: AppFleet) -> Response:
    card = _card(entry_named(fleet, body.wanted, 404))
    page = await asyncio.wrap_future(_reader.submit(card.show, False))
    if body.verbose:  # a whole vocabulary would leave the router's memory larger for good
        function = "slotwise.server.api.dialects.ollama.cards:show_verbosely"
        page = await asyncio.wrap_future(_child_starter.submit(run_in_child, f"reading {card.name}", function, card))
    return Response(page, media_type="application/json")


@router.post("/api/chat")
@router.post("/api/generate")
@router.post("/api/embed")
@router.post("/api/embeddings")
async def forward(request: Request, fleet: AppFleet) -> Response:
    path, fields = request.scope["path"], await read_fields(request)
    entry, seconds = entry_named(fleet, fields.get("model"), 404), keep_alive_seconds(fields.get("keep_alive"))
    only_loads = path in _PROMPTS and all(fields.get(name) in (None, "", []) for name in _PROMPTS[path])
    if entry.spec.pinned and seconds not in (None, math.inf):
        _note_pinned(entry.name)
    if only_loads and seconds == 0:
        await _unload(fleet, entry)
        return json_reply(load_reply(fields.get("model") or entry.name, path == "/api/chat", 0))
    # A model that the operator or another API has loaded stays, and so does one that no request could load again.
    loads = Status.UNLOADED in (entry.status, entry.stopping_to) and not entry.waiting
    if seconds is None and loads and autoloads(fleet, request):
        seconds = _DEFAULT_KEEP
    streams = path in _PROMPTS and fields.get("stream") is not False
    return _KeepingForward(fleet, entry, streams, await request.body(), seconds, only_loads)


class _KeepingForward(Forward):
    def __init__(
        self, fleet: Fleet, entry: Entry, streams: bool, body: bytes, seconds: float | None, only_loads: bool
    ) -> None:
        super().__init__(fleet, entry, streams, body)
        self._seconds, self._only_loads, self._started = seconds, only_loads, time.perf_counter_ns()

    def may_load(self, request: Request) -> bool:
        return self._only_loads or super().may_load(request)

    def admitted(self) -> list[tuple[bytes, bytes]]:
        if self._seconds is not None:
            self._fleet.keep(self._entry, self._seconds)
        return [(LOAD_HEADER.encode(), b"%d" % (time.perf_counter_ns() - self._started))]


@cache
def _note_pinned(name: str) -> None:
    log.warning("Ollama's option 'keep_alive' is passed over for %s, which is pinned", name)


async def _unload(fleet: Fleet, entry: Entry) -> None:
    """Others' requests finish first."""
    if entry.tickets:
        fleet.keep(entry, 0)
    elif not entry.spec.pinned:
        await fleet.unload(entry)


@router.post("/api/pull")
async def pull(body: OllamaPullBody, fleet: AppFleet, downloads: AppDownloads, context: Context) -> Response:
    """Succeeds at once for a model that is here. Any other needs --models-allow download."""
    if not fleet.settings.is_router:
        return pull_of_served(body, entry_named(fleet, "").name, fleet.settings)
    if entry := fleet.find(body.wanted):
        if not entry.spec.found:  # a preset's model is fetched as it loads
            async with fleet.use(entry):
                pass
            with contextlib.suppress(StartupError):  # a preset file that has gone bad is for a reload to report
                await fleet.rescan()
        return pulled(body.stream)
    if "/" not in body.wanted:
        message = (
            f"model {body.wanted[:200]!r} not found: Ollama's library is not used, so write hf.co/OWNER/REPO[:QUANT]"
        )
        raise RequestError(message, 404, "not_found_error")
    updates = downloads.start(body.wanted).follow()
    if not body.stream:
        async for _ in updates:
            pass
        return pulled(stream=False)
    first: Progress = await anext(updates, {})  # so that a wrong name is still an HTTP error
    return StreamingResponse(_progress_lines(first, updates, context), media_type=CONVENTIONS.framing.media_type)


async def _progress_lines(
    progress: Progress | None, updates: AsyncIterator[Progress], context: Context
) -> AsyncIterator[bytes]:
    sent: Progress = {}
    try:
        while progress is not None:
            for url, counts in progress.items():
                if counts != sent.get(url):
                    digest = "sha256:" + hashlib.sha256(url.encode()).hexdigest()  # clients keep a bar for each
                    status = {"status": f"pulling {url.rpartition('/')[2]}", "digest": digest}
                    yield line(status | {"total": counts["total"], "completed": counts["done"]})
            sent, progress = progress, await anext(updates, None)
        yield line({"status": "success"})
    except RequestError as error:
        yield CONVENTIONS.error_frame(context.fail(error))
