"""How the engine loads and runs the model."""

from dataclasses import dataclass

from slotwise.server.flags.spec import integer, on_off_auto, one_of, option, switch

# fmt: off
cache_type = one_of("f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")


@dataclass(frozen=True)
class EngineFlags:
    """Engine"""

    threads: int = option("-t --threads N", integer(high=512), -1,
        "threads for generation; -1 is one for each physical core", "THREADS")
    threads_batch: int | None = option("-tb --threads-batch N", integer(high=512), None,
        "threads for batches and prompts (default: as --threads)")
    batch_size: int = option("-b --batch-size N", integer(1), 2048, "most tokens in a step", "BATCH")
    ubatch_size: int = option("-ub --ubatch-size N", integer(1), 512, "most tokens in one pass", "UBATCH")
    flash_attn: str = option("-fa --flash-attn MODE", on_off_auto, "auto", "on, off or auto", "FLASH_ATTN", bare="on")
    cache_type_k: str = option("-ctk --cache-type-k TYPE", cache_type, "f16",
        "type of cached keys: f32, f16, bf16, f8_e4m3, q8_0, q4_0, q4_1, iq4_nl, q5_0 or q5_1", "CACHE_TYPE_K")
    cache_type_v: str = option("-ctv --cache-type-v TYPE", cache_type, "f16",
        "type of cached values, as for keys", "CACHE_TYPE_V")
    warmup: bool = switch("--warmup | --no-warmup", True, "run the model once before serving")
    window_limit: int = option("--kv-unified-per-slot N", integer(0, 2**22), 0,
        "most cells for one request; without -c, the pool holds this many for each slot", "KV_UNIFIED_PER_SLOT")
    swa_full: bool = switch("--swa-full", False,
        "keep a full-size cache for sliding-window layers: more memory, but checkpoints need no copy", "SWA_FULL")
    load_mode: str = option("-lm --load-mode MODE", one_of("auto", "none", "mmap", "mlock", "mmap+mlock", "dio"), "",
        "how weights are read: auto, none, mmap, mlock, mmap+mlock or dio (default: auto, which is none "
        "where the weights fit in free memory and gain by it, else mmap)", "LOAD_MODE")
    mmap: bool | None = switch("--mmap | --no-mmap", None, "older form of --load-mode mmap, or none", "MMAP")
    mlock: bool = switch("--mlock", False, "older form of --load-mode mmap+mlock, or mlock with --no-mmap", "MLOCK")
    direct_io: bool | None = switch("-dio --direct-io | -ndio --no-direct-io", None,
        "older form of --load-mode dio", "DIO")
    lazy_mode: str = option("-lzm --lazy-mode MODE", on_off_auto, "auto",
        "read per-layer embeddings from disk on demand: on, off, or auto for those over 4 GiB", "LAZY_MODE")
    repack: bool = switch("--repack | -nr --no-repack", True, "rearrange weights for this CPU's kernels", "REPACK")
    check_tensors: bool = switch("--check-tensors", False, "refuse weights that hold invalid numbers")
    numa: str = option("--numa MODE", one_of("distribute", "isolate", "numactl"), "",
        "place threads on NUMA nodes: distribute, isolate or numactl", "NUMA")
    process_priority: int = option("--prio N", integer(-1, 3), 0,
        "the process's priority: -1 low, 0 normal, 1 medium, 2 high, 3 highest")
    kernels: str = option("--kernels NAME", one_of("auto", "engine", "avx512-vnni", "avx-vnni", "avx2", "neon"), "auto",
        "whose CPU kernels run: auto is slotwise's quickest, engine is llama.cpp's; or name avx512-vnni, avx-vnni, "
        "avx2 or neon", "KERNELS", kw_only=True)
