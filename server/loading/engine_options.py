"""Settings to the options that the engine takes."""

import logging
from dataclasses import fields, replace
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.machine import free_memory, usable_cores
from slotwise.server.loading.purpose import Purpose
from slotwise.server.models.gguf_file import own_heads, shard_paths
from slotwise.server.models.locate import ModelSource
from slotwise.slots.llama.binding import huge_pages
from slotwise.slots.llama.binding.kernels import Kernels
from slotwise.slots.llama.binding.native import EngineError, has_gpu
from slotwise.slots.llama.models.model import Model, ModelOptions
from slotwise.slots.llama.step.context import ROLLBACK, ContextOptions, Rope, longest_window, pool_and_window

log = logging.getLogger("slotwise")

_DEFAULT_SLOTS = 4
# Those that can take a draft back, and whose MTP head has a plain KV cache. With many others the engine would abort.
HEAD_ARCHITECTURES = (
    *("bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "glm-dsa", "glm4moe", "hy_v3", "mellum"),
    *("qwen35", "qwen35moe", "xing4_0"),
)
# The shares of free memory that a private copy of the weights may take.
_PACKED_SHARE = 0.8  # for our matrix kernels
_COPIED_SHARE = 0.25  # for huge pages alone, which gain far less
_WITHOUT_MAPPING = {"auto": "none", "mmap+mlock": "mlock"}
_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch)?exps"
_FEED_FORWARD = r"\.ffn_(up|down|gate)\."


def model_source(settings: Settings) -> ModelSource:
    return ModelSource(
        settings.model,
        settings.hf_repo,
        settings.hf_file,
        settings.hf_token,
        settings.offline,
        settings.weight_type,
        projector=settings.mmproj_auto and not settings.mmproj,
    )


def model_options(settings: Settings) -> ModelOptions:
    return ModelOptions(
        gpu_layers=settings.gpu_layers,
        adapters=tuple(path for path, _ in settings.adapters),
        devices=settings.devices,
        split_mode=settings.split_mode,
        tensor_split=settings.tensor_split,
        main_gpu=settings.main_gpu,
        placements=settings.placements + tuple((pattern, "CPU") for pattern in _kept_in_ram(settings)),
        overrides=settings.metadata_overrides,
        load_mode=settings.load_mode or _older_load_mode(settings),
        lazy_mode=settings.lazy_mode,
        repack=settings.repack,
        host_buffers=not settings.no_host,
        check_tensors=settings.check_tensors,
        numa=settings.numa,
        kernels=_usable_kernels(settings),
    )


def loading_options(settings: Settings, path: Path) -> ModelOptions:
    """The model's options, completed by what its file holds."""
    return replace(with_quickest_loading(model_options(settings), path), head=_uses_head(settings, path))


def _uses_head(settings: Settings, path: Path) -> bool:
    types = settings.spec_types
    wanted = "draft-mtp" in types if types else settings.head_by_default
    replaced = (settings.draft_model or settings.draft_repo) and (not types or "draft-simple" in types)
    if not wanted or replaced or "none" in types or settings.deterministic:
        return False
    architecture, heads = own_heads(path)
    return heads == 1 and architecture in HEAD_ARCHITECTURES


def _usable_kernels(settings: Settings) -> str:
    try:
        return Kernels.choose(settings.kernels).name
    except EngineError as error:
        raise StartupError(str(error)) from None


def with_quickest_loading(options: ModelOptions, path: Path) -> ModelOptions:
    """Copy the weights where the flags allow it and there is room: only a copy can be packed, or have huge pages."""
    # Under --numa the pages must be first touched by the threads that use them. A GPU borrows weights for long prompts.
    if options.load_mode == "mmap" or options.numa or (has_gpu() and options.devices != ()):
        return options
    size = sum(shard.stat().st_size for shard in shard_paths(path))
    if options.load_mode == "auto" and size > _PACKED_SHARE * free_memory():
        return replace(options, repack=False)  # the engine's own repacking would copy them too
    if options.repack and Kernels.choose(options.kernels).has_matrices:
        load_mode = _WITHOUT_MAPPING.get(options.load_mode, options.load_mode)
        return replace(options, packs_weights=True, load_mode=load_mode)
    if options.load_mode != "auto" or options.lazy_mode == "on":
        return options
    copies = huge_pages.offered() and huge_pages.LEAST_SIZE <= size <= _COPIED_SHARE * free_memory()
    return replace(options, load_mode="none") if copies else options


def draft_model_options(settings: Settings, path: Path) -> ModelOptions:
    options = ModelOptions(
        settings.draft_gpu_layers, devices=settings.devices, repack=settings.repack, kernels=settings.kernels
    )
    return with_quickest_loading(options, path)


def _kept_in_ram(settings: Settings) -> list[str]:
    patterns = [_EXPERTS] if settings.cpu_moe else []
    for count, tensors in ((settings.cpu_moe_layers, _EXPERTS), (settings.cpu_ffn_layers, _FEED_FORWARD)):
        if count:
            patterns.append(rf"blk\.({'|'.join(map(str, range(count)))}){tensors}")
    return patterns


def _older_load_mode(settings: Settings) -> str:
    if settings.direct_io:
        return "dio"
    if settings.mlock:
        return "mlock" if settings.mmap is False else "mmap+mlock"
    return {None: "auto", True: "mmap", False: "none"}[settings.mmap]


def slot_count(settings: Settings) -> int:
    return settings.parallel if settings.parallel > 0 else _DEFAULT_SLOTS


def context_options(settings: Settings, purpose: Purpose) -> ContextOptions:
    threads, batch_threads = settings.threads, settings.threads_batch or settings.threads
    return ContextOptions(
        size=settings.ctx_size or settings.window_limit * slot_count(settings),
        slots=slot_count(settings),
        shared_window=settings.parallel < 0 or bool(settings.kv_unified),
        window_limit=settings.window_limit,
        batch=settings.batch_size,
        micro_batch=settings.ubatch_size,
        threads=threads if threads > 0 else usable_cores(),
        batch_threads=batch_threads if batch_threads > 0 else usable_cores(),
        flash_attention=settings.flash_attn,
        key_type=settings.cache_type_k,
        value_type=settings.cache_type_v,
        embeddings=purpose.outputs_vectors,
        switches=purpose.embeds and purpose.generates,
        pooling=purpose.pooling,
        default_window=purpose.default_window,
        rope=Rope(**{field.name: getattr(settings, field.name) for field in fields(Rope)}),
        offload_cache=settings.kv_offload,
        offload_operations=settings.op_offload,
        expert_cache=settings.moe_cache_mib << 20,
        expert_cpu_share=settings.moe_cache_cpu_share,
        full_sliding_cache=settings.swa_full,
        rollback=wanted_rollback(settings),
        whole_outputs=bool(purpose.decision_type),
    )


def wanted_rollback(settings: Settings) -> int:
    """Drafts multiply a recurrent model's memory, so it gets them only if a flag asks for them."""
    length = max(settings.spec_draft_n_max or 0, settings.ngram_draft or 0)
    asked = settings.spec_types or settings.draft_model or settings.draft_repo or length
    wanted = settings.spec_default or (asked and "none" not in settings.spec_types)
    return (length or ROLLBACK) if wanted else 0


def draft_context_options(settings: Settings, options: ContextOptions) -> ContextOptions:
    writing = replace(options, embeddings=False, switches=False, pooling="none", rollback=0)
    return replace(writing, key_type=settings.draft_cache_type_k, value_type=settings.draft_cache_type_v)


def warn_of_unmet(settings: Settings, model: Model, options: ContextOptions) -> None:
    """Say which flags ask for more than this engine or this model can give."""
    if settings.gpu_layers not in (-1, 0) and not has_gpu():
        log.warning("-ngl has no effect: this engine was built without GPU support, or found no GPU")
    longest = longest_window(model, options.rope)
    _, asked = pool_and_window(options, 2**31)
    if longest < min(asked, options.size):
        cause = "the model's trained length" if longest == model.trained_length else "as far as its scaling goes"
        advice = "; --rope-scaling yarn --rope-scale N extends it" if model.rotary else ""
        log.warning("the window is capped at %d tokens, %s%s", longest, cause, advice)
