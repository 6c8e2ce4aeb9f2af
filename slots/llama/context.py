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
_POOLING = {"": -1, "none": 0, "mean": 1, "cls": 2, "last": 3, "rank": 4}
_MAX_SEQUENCES = 256
_LONGEST_PASS = 8192  # unless -ub asks for more
_CELL_PADDING = 256
_LANES = 32
_PACKING_LANES = 128  # embedding inputs are short, and a batch should be full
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
    embeddings: bool = False  # output vectors, not logits
    pooling: str = ""  # the model's own
    default_window: int = 0  # replaces the trained length when `size` is 0


def pool_and_window(options: ContextOptions, trained_length: int) -> tuple[int, int]:
    """The pool's cells and a slot's share of them, as llama-server derives them from -c and -np."""
    shares = 1 if options.shared_window else options.slots
    window = _padded(max(1, _padded(options.size or trained_length * shares) // shares))
    return window * shares, min(window, trained_length)


def _padded(cells: int) -> int:
    return -(-cells // _CELL_PADDING) * _CELL_PADDING


def create_context(model: Model, options: ContextOptions) -> tuple[Any, Limits]:
    longest = model.trained_length if options.size else options.default_window or model.trained_length
    cells, window = pool_and_window(options, min(longest, model.trained_length))
    lanes = _RECURRENT_LANES if model.recurrent else _PACKING_LANES if options.embeddings else _LANES
    lanes = min(lanes, _MAX_SEQUENCES - options.slots)
    batched = options.slots + lanes
    # An attention cache takes ids that no batch uses, at no cost in memory.
    sequences = min(batched + _RECURRENT_IDLE, _MAX_SEQUENCES) if model.recurrent else _MAX_SEQUENCES
    micro_batch = min(options.micro_batch, options.batch)
    # Attention both ways, and pooling, need a whole prompt in one pass.
    whole = not model.causal or options.embeddings

    params = lib.llama_context_default_params()
    params.n_ctx = cells = cells if model.causal else max(cells, _padded(micro_batch))
    params.n_seq_max = sequences if model.recurrent else batched
    # The engine aborts on a batch size below its number of sequences. Steps still keep to the user's.
    params.n_ubatch = max(micro_batch, params.n_seq_max, min(window, _LONGEST_PASS) if whole else 0)
    params.n_batch = max(options.batch, params.n_ubatch)
    params.n_threads, params.n_threads_batch = options.threads, options.batch_threads
    params.flash_attn_type = _FLASH_ATTENTION[options.flash_attention]
    params.type_k, params.type_v = CACHE_TYPES[options.key_type], CACHE_TYPES[options.value_type]
    params.embeddings, params.pooling_type = options.embeddings, _POOLING[options.pooling]
    params.kv_unified = True
    params.swa_full = True
    params.no_perf = True
    context = lib.llama_init_from_model(model.handle, params)
    if not context:
        raise EngineError(take_error())

    memory = lib.llama_get_memory(context)
    caches = bool(memory) and lib.llama_get_causal_attn(context)
    rewinds = not (model.recurrent or model.sliding_window)
    # On a CPU a step longer than one micro-batch is no faster, and only keeps arrivals waiting.
    step = options.batch if has_gpu() and caches and not whole else micro_batch
    return context, Limits(
        cells=cells,
        window=window,
        slots=options.slots,
        lanes=lanes,
        sequences=sequences,
        batch=min(step, lib.llama_n_batch(context)),
        longest_span=lib.llama_n_ubatch(context),
        caches=caches,
        rewinds=rewinds,
        can_shift=caches and rewinds and bool(lib.llama_memory_can_shift(memory)),
    )


def pooling_of(context: Any) -> str:
    return next(name for name, code in _POOLING.items() if code == lib.llama_pooling_type(context))
