"""Sizes and creates the engine's context."""

from dataclasses import dataclass, fields, replace
from typing import Any

from slotwise.slots.llama.binding import shim
from slotwise.slots.llama.binding.memory import shared_caches
from slotwise.slots.llama.binding.native import EngineError, exiting_on_abort, has_gpu, lib, take_error
from slotwise.slots.llama.models.model import Model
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
_ROPE_SCALING = {"": -1, "none": 0, "linear": 1, "yarn": 2}
MAX_SEQUENCES = 256
_LONGEST_PASS = 8192  # unless -ub asks for more
_EFFICIENT_ROWS = 128
_MOST_LOGITS = 1 << 29
_MOST_CELLS = 1 << 26  # the engine fills in a record for each, even in a dry run, before it can fail
_UNCACHED_STEP = 256  # a longer prompt still runs whole, alone
CELL_PADDING = 256
_LANES = 32
_PACKING_LANES = 128  # embedding inputs are short, and a batch should be full
# Where each sequence has a state of its own, which may take hundreds of megabytes.
_STATEFUL_LANES = 4
_STATEFUL_IDLE = 16
_SEPARATE_IDLE = 5  # with a cache for each slot, every checkpoint is a full copy
# Their memory cannot be one pool: a cache for each slot is what lets DeepSeek's be smaller, and MiniMax's be sparse.
_SEPARATE_CACHES = ("deepseek4", "deepseek41", "minimax-m3")
_ONE_SEQUENCE_A_PASS = ("plamo2",)  # with more, the engine writes their states to the wrong place, or aborts
ROLLBACK = 3  # unless a flag gives the length of drafts
_HEAD_PASS = 128  # its compute buffer comes on top of the main one
_OUTPUTS = 128  # logprob queries or drafted tokens in a step; the engine reserves a row of logits for each


@dataclass(frozen=True, slots=True)
class Rope:
    """The numbers have the engine's names, and None leaves one to the model."""

    rope_scaling: str = ""
    rope_freq_base: float | None = None
    rope_freq_scale: float | None = None
    yarn_orig_ctx: int | None = None
    yarn_ext_factor: float | None = None
    yarn_attn_factor: float | None = None
    yarn_beta_fast: float | None = None
    yarn_beta_slow: float | None = None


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
    window_limit: int = 0
    rope: Rope = Rope()
    offload_cache: bool = True
    offload_operations: bool = True
    expert_cache: int = 0  # bytes of VRAM for experts that live in RAM
    expert_cpu_share: float = 0.0
    full_sliding_cache: bool = False  # keep every token's KV cell in sliding-window layers too
    rollback: int = 0  # drafted tokens that a recurrent model can take back; each costs a copy of every state
    whole_outputs: bool = True  # whether one span may want logits for all of its rows
    switches: bool = False  # with `embeddings`: a step gives either vectors or logits


def longest_window(model: Model, rope: Rope) -> int:
    """The trained length, or what scaling makes of it. A model with learned positions has no rows beyond it."""
    prefix = f"{model.architecture}.rope.scaling"
    scaling = rope.rope_scaling or model.metadata.get(f"{prefix}.type")
    if not (model.rotary and rope.rope_freq_scale) or scaling == "none":
        return model.trained_length
    unscaled = model.trained_length * lib.llama_model_rope_freq_scale_train(model.handle)
    original = rope.yarn_orig_ctx or float(model.metadata.get(f"{prefix}.original_context_length", 0)) or unscaled
    return max(model.trained_length, round(original / rope.rope_freq_scale))


def pool_and_window(options: ContextOptions, trained_length: int) -> tuple[int, int]:
    """The pool's cells and a slot's share of them, as llama-server derives them from -c and -np."""
    shares = 1 if options.shared_window else options.slots
    window = _padded(max(1, _padded(options.size or trained_length * shares) // shares))
    return window * shares, min(window, trained_length, options.window_limit or window)


def _padded(cells: int) -> int:
    return -(-cells // CELL_PADDING) * CELL_PADDING


def drafts_with_head(model: Model, options: ContextOptions) -> bool:
    return model.has_head and model.causal and not (options.embeddings or options.whole_outputs)


def _longest_pass(model: Model, options: ContextOptions) -> int:
    """A context that writes too sets room aside for a row of logits for each token of a pass."""
    if not options.switches:
        return _LONGEST_PASS
    return min(_LONGEST_PASS, _MOST_LOGITS // model.vocabulary.size) if options.pooling == "cls" else 0


def create_context(model: Model, options: ContextOptions, head_of: Any = None) -> tuple[Any, Limits]:
    """With `head_of`, a context for the MTP head of the model that runs in that one."""
    default = min(options.default_window or model.trained_length, model.trained_length)
    cells, window = pool_and_window(options, longest_window(model, options.rope) if options.size else default)
    if cells > _MOST_CELLS:
        raise EngineError(f"a pool of {cells} cells is over the limit of {_MOST_CELLS}: lower -c or -np")
    micro_batch = min(options.micro_batch, options.batch)
    # Attention both ways, and pooling, need a whole prompt in one pass.
    whole = not model.causal or options.embeddings
    small_cache = 0 < model.sliding_window < (cells - micro_batch) / options.slots
    separate = model.architecture in _SEPARATE_CACHES and (options.slots == 1 or not options.shared_window)
    stateful = model.recurrent or separate or (small_cache and not (whole or options.full_sliding_cache))
    lanes = _STATEFUL_LANES if stateful else _PACKING_LANES if options.embeddings else _LANES
    lanes = min(lanes, MAX_SEQUENCES - options.slots)
    batched = options.slots + lanes
    idle = _SEPARATE_IDLE if separate else _STATEFUL_IDLE
    # An attention cache takes ids that no batch uses, at no cost in memory.
    sequences = min(batched + idle, MAX_SEQUENCES) if stateful else MAX_SEQUENCES
    # Seats need an id to park each sequence under. Without them the engine holds every sequence's state.
    seated = stateful and shim.library() is not None and options.slots + sequences <= MAX_SEQUENCES

    params = lib.llama_context_default_params()
    params.n_ctx = cells = cells if model.causal else max(cells, _padded(micro_batch))
    params.n_seq_max = options.slots if seated else sequences if model.recurrent else batched
    if seated:  # the engine aborts unless a pass is longer than a draft and the token before it
        params.n_rs_seq = max(0, min(options.rollback or ROLLBACK * drafts_with_head(model, options), micro_batch - 2))
    # The engine aborts on a batch size below its number of sequences, and warming up takes two tokens.
    # Steps still keep to the size that the user chose.
    params.n_ubatch = max(2, micro_batch, params.n_seq_max, min(window, _longest_pass(model, options)) * whole)
    if options.embeddings:  # with mean pooling, the engine aborts unless a pass divides evenly among the sequences
        params.n_seq_max = 1 << (params.n_seq_max - 1).bit_length()
        params.n_ubatch = _padded(params.n_ubatch)
    params.n_batch = max(options.batch, params.n_ubatch)
    if not (whole or options.whole_outputs or model.needs_all_outputs):
        params.n_outputs_max = min(params.n_batch, max(params.n_seq_max, options.slots + _OUTPUTS))
    params.n_threads, params.n_threads_batch = options.threads, options.batch_threads
    params.flash_attn_type = _FLASH_ATTENTION[options.flash_attention]
    params.type_k, params.type_v = CACHE_TYPES[options.key_type], CACHE_TYPES[options.value_type]
    params.embeddings, params.pooling_type = options.embeddings and not options.switches, _POOLING[options.pooling]
    params.kv_unified = not (separate and seated)
    # The smaller cache never recycles a cell that sequences share. Seats share none there; without them it would fill.
    params.swa_full = not seated or options.full_sliding_cache
    params.offload_kqv, params.op_offload = options.offload_cache, options.offload_operations
    params.moe_cache_size, params.moe_cache_cpu_share = options.expert_cache, options.expert_cpu_share
    params.rope_scaling_type = _ROPE_SCALING[options.rope.rope_scaling]
    for field in fields(Rope)[1:]:
        if (value := getattr(options.rope, field.name)) is not None:
            setattr(params, field.name, value)
    params.no_perf = True
    if head_of:  # a single layer of attention, so it can afford a cache that every sequence shares in full
        params.ctx_type, params.ctx_other = lib.LLAMA_CONTEXT_TYPE_MTP, head_of
        params.n_seq_max, params.n_rs_seq, params.kv_unified, params.swa_full = batched, 0, True, True
        params.n_ubatch = max(batched, _HEAD_PASS)
        params.n_batch = max(params.n_batch, params.n_ubatch)
        params.n_outputs_max = batched
    with exiting_on_abort(model.path):
        context = lib.llama_init_from_model(model.handle, params)
    if not context:
        raise EngineError(take_error())

    memory = lib.llama_get_memory(context)
    if seated and not (model.recurrent or head_of) and shared_caches(memory) == [memory]:
        free_context(context)  # every layer slides in one full-size cache, so there is no state to set apart
        return create_context(model, replace(options, full_sliding_cache=True))
    seats = options.slots if seated else 0
    caches = bool(memory) and lib.llama_get_causal_attn(context)
    rewinds = not (model.recurrent or model.sliding_window or seated)
    # Only rope can move a key to another position. GPT-2's keys hold theirs for good, though the engine allows it.
    can_shift = caches and rewinds and model.rotary and bool(lib.llama_memory_can_shift(memory))
    # Attention, even in a sliding window, keeps what it needs to take back one pass.
    rollback = lib.llama_n_rs_seq(context) if model.recurrent else lib.llama_n_ubatch(context)
    # On a CPU a step longer than one micro-batch is no faster, and only keeps arrivals waiting.
    step = options.batch if has_gpu() and caches and not whole else micro_batch
    if not caches and not has_gpu():  # attention then spans the whole step, so its cost per token grows with the step
        step = min(step, _UNCACHED_STEP)
    has_experts = model.metadata.get(f"{model.architecture}.expert_count", "0") != "0"  # each gets only some rows
    return context, Limits(
        cells=cells,
        window=window,
        slots=options.slots,
        lanes=lanes,
        sequences=sequences,
        batch=min(step, lib.llama_n_batch(context)),
        longest_span=lib.llama_n_ubatch(context),
        caches=caches,
        outputs=_OUTPUTS,
        rewinds=rewinds,
        can_shift=can_shift,
        rollback=rollback,
        seats=seats,
        spans=1 if model.architecture in _ONE_SEQUENCE_A_PASS else seats or MAX_SEQUENCES,
        logit_rows=params.n_outputs_max,
        efficient_rows=0 if has_gpu() or has_experts else _EFFICIENT_ROWS,
    )


def pooling_of(context: Any) -> str:
    return next(name for name, code in _POOLING.items() if code == lib.llama_pooling_type(context))


def free_context(context: Any) -> None:
    lib.llama_free(context)
