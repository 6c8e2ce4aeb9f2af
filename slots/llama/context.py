"""Sizes and creates the engine's context."""

from dataclasses import dataclass
from typing import Any

from slotwise.slots.llama.model import Model
from slotwise.slots.llama.native import EngineError, has_gpu, lib, take_error
from slotwise.slots.step import Limits

CACHE_TYPES = {
    "f32": 0,
    "f16": 1,
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 6,
    "q5_1": 7,
    "q8_0": 8,
    "iq4_nl": 20,
    "bf16": 30,
    "f8_e4m3": 43,
}
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_MAX_SEQUENCES = 256
_CELL_PADDING = 256
_LANES = 32
# A recurrent model allocates its whole state for every sequence, used or not.
_RECURRENT_LANES = 4
_RECURRENT_IDLE = 12


@dataclass(frozen=True, slots=True)
class ContextOptions:
    size: int = 0  # 0 gives each slot the trained length
    slots: int = 4
    shared_window: bool = True  # whether one slot may use the whole pool, or only its share
    batch: int = 2048
    micro_batch: int = 512
    threads: int = 1
    batch_threads: int = 1
    flash_attention: str = "auto"
    key_type: str = "f16"
    value_type: str = "f16"


def pool_and_window(options: ContextOptions, trained_length: int) -> tuple[int, int]:
    """The pool's cells and a slot's share of them, as llama-server derives them from -c and -np."""
    shares = 1 if options.shared_window else options.slots
    window = _padded(max(1, _padded(options.size or trained_length * shares) // shares))
    return window * shares, min(window, trained_length)


def _padded(cells: int) -> int:
    return -(-cells // _CELL_PADDING) * _CELL_PADDING


def create_context(model: Model, options: ContextOptions) -> tuple[Any, Limits]:
    cells, window = pool_and_window(options, model.trained_length)
    lanes = min(_RECURRENT_LANES if model.recurrent else _LANES, _MAX_SEQUENCES - options.slots)
    batched = options.slots + lanes
    # An attention cache takes ids that no batch uses, at no cost in memory.
    sequences = min(batched + _RECURRENT_IDLE, _MAX_SEQUENCES) if model.recurrent else _MAX_SEQUENCES

    params = lib.llama_context_default_params()
    params.n_ctx = cells
    params.n_seq_max = sequences if model.recurrent else batched
    # The engine aborts on a batch size below its number of sequences. Steps still keep to the user's.
    params.n_batch = max(options.batch, params.n_seq_max)
    params.n_ubatch = max(min(options.micro_batch, options.batch), params.n_seq_max)
    params.n_threads, params.n_threads_batch = options.threads, options.batch_threads
    params.flash_attn_type = _FLASH_ATTENTION[options.flash_attention]
    params.type_k, params.type_v = CACHE_TYPES[options.key_type], CACHE_TYPES[options.value_type]
    params.kv_unified = True
    params.swa_full = True
    params.no_perf = True
    context = lib.llama_init_from_model(model.handle, params)
    if not context:
        raise EngineError(take_error())
    memory = lib.llama_get_memory(context)
    if not memory or not model.generates or not lib.llama_get_causal_attn(context):
        lib.llama_free(context)
        raise EngineError(f"{model.architecture} models do not generate text one token at a time")

    rewinds = not (model.recurrent or model.sliding_window)
    # On a CPU a step longer than one micro-batch is no faster, and only keeps arrivals waiting.
    step = lib.llama_n_batch(context) if has_gpu() else lib.llama_n_ubatch(context)
    return context, Limits(
        cells=cells,
        window=window,
        slots=options.slots,
        lanes=lanes,
        sequences=sequences,
        batch=min(step, options.batch, options.batch if has_gpu() else options.micro_batch),
        rewinds=rewinds,
        can_shift=rewinds and bool(lib.llama_memory_can_shift(memory)),
    )
