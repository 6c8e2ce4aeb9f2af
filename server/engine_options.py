"""Settings to the options that the engine takes."""

from slotwise.server.flags.table import Settings
from slotwise.server.machine import usable_cores
from slotwise.server.purpose import Purpose
from slotwise.slots.llama.context import ContextOptions
from slotwise.slots.llama.model import ModelOptions

_DEFAULT_SLOTS = 4


def model_options(settings: Settings) -> ModelOptions:
    return ModelOptions(settings.gpu_layers, tuple(path for path, _ in settings.adapters))


def context_options(settings: Settings, purpose: Purpose) -> ContextOptions:
    threads, batch_threads = settings.threads, settings.threads_batch or settings.threads
    return ContextOptions(
        size=settings.ctx_size,
        slots=settings.parallel if settings.parallel > 0 else _DEFAULT_SLOTS,
        shared_window=settings.parallel < 0 or bool(settings.kv_unified),
        batch=settings.batch_size,
        micro_batch=settings.ubatch_size,
        threads=threads if threads > 0 else usable_cores(),
        batch_threads=batch_threads if batch_threads > 0 else usable_cores(),
        flash_attention=settings.flash_attn,
        key_type=settings.cache_type_k,
        value_type=settings.cache_type_v,
        embeddings=purpose.outputs_vectors,
        pooling=purpose.pooling,
        default_window=purpose.default_window,
    )
