"""/slots: what each slot is doing, and saving and restoring it. No one's text is shown."""

import time
from dataclasses import asdict
from typing import Literal

from fastapi import Response

from slotwise.server.api.http.routing import Body, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.slot_files import SlotFiles
from slotwise.slots.slot import Slot

router = new_router("llama-server")

_TOTALS = (
    *("prompt_tokens", "cached_tokens", "generated_tokens", "first_tokens", "first_token_seconds"),
    *("preemptions", "shifts", "drafted_tokens", "accepted_drafts"),
)


class FileBody(Body):
    filename: str = ""


def _refuse_if_hidden(runtime: Runtime) -> None:
    if not runtime.settings.slots:
        raise RequestError("/slots is off: start the server with --slots", 501, "not_supported_error")


@router.get("/slots")
async def slots(runtime: Loaded, fail_on_no_slot: str | None = None) -> Response:
    _refuse_if_hidden(runtime)
    busy = {slot.sequence.id: slot for slot in runtime.scheduler.slots if slot.job.goal}
    if fail_on_no_slot and len(busy) == runtime.limits.slots:
        raise RequestError("no slot available", 503, "unavailable_error")
    return json_reply([_describe(runtime, id, busy.get(id)) for id in range(runtime.limits.slots)])


def _describe(runtime: Runtime, id: int, slot: Slot | None) -> Json:
    """An idle slot has handed its cells to the cache, and shows the counts of its last request."""
    scheduler = runtime.scheduler
    job = scheduler.latest.get(id)
    held = slot.sequence.cache if slot else job.tokens if job else None
    tokens = len(held or ())
    cached = min(job.usage.cached_tokens, tokens) if job else 0
    view: Json = {
        "id": id,
        "n_ctx": runtime.limits.window,
        "speculative": bool(scheduler.batcher.draft_types),
        "is_processing": slot is not None,
        "n_tokens": tokens,
        "n_cached": cached,
        "n_shared": scheduler.pool.ledger.count_shared(slot.sequence.cells) if slot else 0,
        "n_new": tokens - cached,
        "n_pending": slot.pending if slot else 0,
        "n_generated": job.usage.generated_tokens if job else 0,
        "pos_next": held.pos_next if held else 0,
        "n_shifts": job.usage.shifts if job else 0,
    }
    if job and job.goal:
        usage, limit = job.usage, job.goal.max_tokens
        remaining = -1 if limit is None else limit - usage.generated_tokens
        params = asdict(job.goal.sampling) | dict.fromkeys(("n_predict", "max_tokens"), -1 if limit is None else limit)
        view |= {
            "id_task": job.id,
            "n_prompt_tokens": tokens,
            "n_prompt_tokens_processed": min(usage.prompt_tokens, tokens) - cached,
            "n_prompt_tokens_cache": usage.cached_tokens,
            "params": {
                key: value for key, value in params.items() if key not in ("logit_bias", "dry_sequence_breakers")
            },
            "next_token": [
                {"has_next_token": slot is not None, "n_remain": remaining, "n_decoded": usage.generated_tokens}
            ],
        }
    return view


@router.get("/slots/pool")
async def pool(runtime: Loaded) -> Response:
    """The KV pool, the queue, and totals since the start."""
    _refuse_if_hidden(runtime)
    scheduler = runtime.scheduler
    ledger = scheduler.pool.ledger
    return json_reply(
        {
            "cells": ledger.size,
            "used": ledger.size - ledger.free,
            "pinned": ledger.pinned,
            "idle_sequences": len(scheduler.pool.idle),
            "queued": scheduler.queued,
            "scoring": sum(slot.job.goal is None for slot in scheduler.slots),
            "totals": {name: getattr(scheduler.stats, name) for name in _TOTALS},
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
