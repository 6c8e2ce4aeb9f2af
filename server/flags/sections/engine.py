"""How the engine loads and runs the model."""

from dataclasses import dataclass
from pathlib import Path

from slotwise.server.flags.spec import comma_list, integer, on_off_auto, one_of, option, switch

# fmt: off
_cache_type = one_of("f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")


def _layers(text: str) -> int:
    return {"auto": -1, "all": -2}.get(text) or integer(-2)(text)


@dataclass(frozen=True)
class EngineFlags:
    """Engine"""

    threads: int = option("-t --threads N", integer(high=512), -1,
        "threads for generation; -1 is one for each physical core", "THREADS")
    threads_batch: int | None = option("-tb --threads-batch N", integer(high=512), None,
        "threads for batches and prompts (default: as --threads)")
    batch_size: int = option("-b --batch-size N", integer(1), 2048, "most tokens in a step", "BATCH")
    ubatch_size: int = option("-ub --ubatch-size N", integer(1), 512, "most tokens in one pass", "UBATCH")
    gpu_layers: int = option("-ngl --gpu-layers --n-gpu-layers N", _layers, -1,
        "layers to keep on the GPU: a number, all, or auto (-1)", "N_GPU_LAYERS")
    flash_attn: str = option("-fa --flash-attn MODE", on_off_auto, "auto", "on, off or auto", "FLASH_ATTN")
    cache_type_k: str = option("-ctk --cache-type-k TYPE", _cache_type, "f16",
        "type of cached keys: f32, f16, bf16, f8_e4m3, q8_0, q4_0, q4_1, iq4_nl, q5_0 or q5_1", "CACHE_TYPE_K")
    cache_type_v: str = option("-ctv --cache-type-v TYPE", _cache_type, "f16",
        "type of cached values, as for keys", "CACHE_TYPE_V")
    warmup: bool = switch("--warmup | --no-warmup", True, "run the model once before serving")
    adapters: tuple[tuple[Path, float], ...] = option("--lora FILES",
        lambda text: tuple((Path(name), 1.0) for name in comma_list(text)), (),
        "LoRA adapters, separated by commas", adds=True)
