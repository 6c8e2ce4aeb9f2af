"""Where prefixes go when the pool needs their cells."""

from dataclasses import dataclass

from slotwise.server.flags.spec import integer, number, option, switch

# fmt: off


@dataclass(frozen=True)
class CacheFlags:
    """Cache tiers"""

    cache_ram: int | None = option("-cram --cache-ram MIB", integer(-1), None,
        "RAM for evicted prefixes; -1 is no limit (default: 8192 or a quarter of the free memory, "
        "whichever is less; 0 for decision models)", "CACHE_RAM")
    cache_idle_slots: bool = switch("--cache-idle-slots | --no-cache-idle-slots", True,
        "copy idle prefixes to the tiers in quiet moments, and not only as they are evicted", "CACHE_IDLE_SLOTS")
    cache_dir: str = option("--cache-dir DIR", str, "", "keep prefixes in this folder, across restarts", "CACHE_DIR")
    cache_dir_size: int = option("--cache-dir-size MIB", integer(1), 8192,
        "most that --cache-dir may hold", "CACHE_DIR_SIZE")
    slot_prompt_similarity: float = option("-sps --slot-prompt-similarity X", number, 0.1,
        "share of a prompt that a prefix in RAM or on disk must save to be fetched")
    cache_reuse: int = option("--cache-reuse N", integer(0), 0,
        "when a prompt drops part of a cached one, shift the later runs of N or more tokens into place; "
        "this is approximate, and 0 is off", "CACHE_REUSE")
    ctx_checkpoints: int = option("-ctxcp --ctx-checkpoints --swa-checkpoints N", integer(0), 32,
        "points of a prompt that recurrent and sliding-window models can return to", "CTX_CHECKPOINTS")
    checkpoint_min_step: int = option("-cms --checkpoint-min-step N", integer(0), 8192,
        "tokens between such points inside a long prompt", "CHECKPOINT_MIN_SPACING_NT")
    slot_save_path: str = option("--slot-save-path DIR", str, "",
        "the folder for saving and restoring slots", "SLOT_SAVE_PATH")
