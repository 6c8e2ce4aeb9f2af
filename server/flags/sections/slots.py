"""Slots, the window and the cache."""

from dataclasses import dataclass

from slotwise.server.flags.spec import integer, option, switch


# fmt: off
@dataclass(frozen=True)
class SlotFlags:
    """Slots and context"""

    ctx_size: int = option("-c --ctx-size N", integer(0, 2**30), 0,
        "cells in the KV pool; 0 gives each slot the model's trained length, which --fit then keeps", "CTX_SIZE")
    parallel: int = option("-np --parallel N", integer(-1, 240), -1,
        "requests that generate at once; -1 is 4 with --kv-unified", "N_PARALLEL")
    kv_unified: bool | None = switch("-kvu --kv-unified | -no-kvu --no-kv-unified", None,
        "let one slot use all of -c, not just its share (default: on unless -np is given)", "KV_UNIFIED")
    context_shift: bool = switch("--context-shift | --no-context-shift", False,
        "when the window is full, drop its middle and go on", "CONTEXT_SHIFT")
    keep: int | None = option("--keep N", integer(-1), None,
        "prompt tokens that survive a shift; -1 is all (default: a chat's system prompt)")
    cache_prompt: bool = switch("--cache-prompt | --no-cache-prompt", True,
        "reuse cached prefixes", "CACHE_PROMPT")
    cont_batching: bool = switch("-cb --cont-batching | -nocb --no-cont-batching", True,
        "start new prompts while others are generating", "CONT_BATCHING")
    stream_pause: int | None = option("--stream-pause MS", integer(1), None,
        "longest that a step may keep streams waiting for others' prompts "
        "(default: 100, or the time for 32 tokens if that is longer)", "STREAM_PAUSE")
    deterministic: bool = switch("--deterministic", False,
        "one request at a time, without cache or drafts, so that a seeded request repeats exactly", "DETERMINISTIC")
    spm_infill: bool = switch("--spm-infill", False, "for /infill, put the suffix before the prefix")
