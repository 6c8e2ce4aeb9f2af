"""/slots: what each slot is doing, and saving and restoring it. No one's text is shown."""

import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Literal

from fastapi import Response

from slotwise.server.api.common.summary import sampler_settings
from slotwise.server.api.http.pieces import LargeJson
from slotwise.server.api.http.routing import Body, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.slot_files import SlotFiles
from slotwise.slots.client import scope_of
from slotwise.slots.info import SlotInfo

router = new_router("llama-server")

_COUNTS = (
    *("n_tokens", "n_cached", "n_shared", "n_new", "n_prompt_held"),
    *("n_pending", "n_generated", "pos_next", "n_shifts"),
)
_TOTALS = (
    *("prompt_tokens", "cached_tokens", "generated_tokens", "first_tokens", "first_token_seconds"),
    *("preemptions", "shifts", "drafted_tokens", "accepted_drafts"),
)
# The first two hold a client's text, and a slot does not know what its request said of the others.
_NOT_SHOWN = {
    *("logit_bias", "dry_sequence_breakers", "lora", "n_keep", "n_discard", "n_probs", "reasoning_format"),
    *("stream", "timings_per_token", "post_sampling_probs"),
}


class FileBody(Body):
    filename: str = ""


def _refuse_if_hidden(runtime: Runtime) -> None:
    if not runtime.settings.slots:
        raise RequestError("/slots is off: start the server with --slots", 501, "not_supported_error")


@router.get("/slots")
async def slots(
    runtime: Loaded, fail_on_no_slot: str | None = None, cache_salt: str = "", owner: Owner = ""
) -> Response:
    """The reason for a cache miss shows only to the API key, and the `cache_salt`, of the slot's request."""
    _refuse_if_hidden(runtime)
    if fail_on_no_slot and runtime.scheduler.pool_info().generating == runtime.limits.slots:
        raise RequestError("no slot available", 503, "unavailable_error")
    viewer = scope_of(owner, cache_salt)
    return LargeJson(_describe(runtime, id, viewer) for id in range(runtime.limits.slots))


def _describe(runtime: Runtime, id: int, viewer: Hashable) -> Json:
    """An idle slot has handed its cells to the cache, and shows the counts of its last request."""
    scheduler = runtime.scheduler
    view: Json = {"id": id, "n_ctx": scheduler.limits.window, "speculative": bool(scheduler.draft_types)}
    if (slot := scheduler.slot_info(id)) is None:
        return view | {"is_processing": False} | dict.fromkeys(_COUNTS, 0)
    usage, limit, tokens = slot.usage, slot.goal.max_tokens, slot.length
    cached = _still_held(slot, usage.cached_tokens)
    computed = usage.prompt_tokens if usage.generated_tokens else min(usage.prompt_tokens, tokens)
    remaining = -1 if limit is None or not slot.busy else limit - usage.generated_tokens
    settings = sampler_settings(runtime, replace(slot.goal.sampling, logit_bias=()), limit)
    return view | {
        "is_processing": slot.busy,
        "n_tokens": tokens,
        "n_cached": cached,
        **(usage.cache_miss.as_json() if usage.cache_miss and slot.scope[0] == viewer else {}),
        "n_shared": slot.shared,
        "n_new": tokens - cached,
        "n_prompt_held": _still_held(slot, usage.prompt_tokens),
        "n_pending": len(slot.tokens) - tokens,
        "n_generated": usage.generated_tokens,
        "pos_next": slot.pos_next,
        "n_shifts": usage.shifts,
        "id_task": slot.job_id,
        "n_prompt_tokens": tokens,
        "n_prompt_tokens_processed": max(0, computed - usage.cached_tokens),
        "n_prompt_tokens_cache": usage.cached_tokens,
        "params": {key: value for key, value in settings.items() if key not in _NOT_SHOWN},
        "next_token": [{"has_next_token": slot.busy, "n_remain": remaining, "n_decoded": usage.generated_tokens}],
    }


def _still_held(slot: SlotInfo, count: int) -> int:
    """How many of the request's first `count` tokens the slot holds. Shifts remove those after the kept ones."""
    removed = slot.usage.prompt_tokens + slot.usage.generated_tokens - len(slot.tokens)
    kept = slot.goal.shift.keep if slot.goal.shift else 0
    return min(max(min(count, kept), count - removed), slot.length)


@router.get("/slots/pool")
async def pool(runtime: Loaded) -> Response:
    """The KV pool, the queue, and totals since the start."""
    _refuse_if_hidden(runtime)
    info = runtime.scheduler.pool_info()
    return json_reply(
        {
            "cells": info.cells,
            "used": info.cells - info.free,
            "pinned": info.pinned,
            "idle_sequences": info.idle_sequences,
            "queued": info.queued,
            "scoring": info.scoring,
            "totals": {name: getattr(runtime.scheduler.stats, name) for name in _TOTALS},
        }
    )


@router.post("/slots/{id_slot}")
async def slot_action(
    id_slot: int,
    action: Literal["save", "restore", "erase"],
    runtime: Loaded,
    owner: Owner,
    body: FileBody | None = None,
) -> Response:
    """Saves what a slot last worked on under --slot-save-path, restores such a file, or forgets it."""
    files, started = runtime.service(SlotFiles), time.perf_counter()
    if action == "erase":
        return json_reply({"id_slot": id_slot, "n_erased": await files.erase(id_slot, owner)})
    name = body.filename if body else ""
    if action == "save":
        counts = dict(zip(("n_saved", "n_written"), await files.save(id_slot, name, owner), strict=True))
    else:
        counts = dict(zip(("n_restored", "n_read"), await files.restore(id_slot, name, owner), strict=True))
    elapsed = {f"{action}_ms": 1000 * (time.perf_counter() - started)}
    return json_reply({"id_slot": id_slot, "filename": name, **counts, "timings": elapsed})
