"""Settings to the scheduler's policy, its cache tiers and its draft model."""

import hashlib
import logging
import math
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import draft_context_options, draft_model_options, wanted_rollback
from slotwise.server.loading.machine import free_memory
from slotwise.server.models.fingerprint import content_digest, file_fingerprint, identity_digest
from slotwise.server.models.locate import ModelSource, locate
from slotwise.slots.cache.disk import Disk
from slotwise.slots.cache.store import Store
from slotwise.slots.llama.binding.native import EngineError
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.context import ContextOptions
from slotwise.slots.llama.step.draft_model import DraftModel
from slotwise.slots.policy import Drafting, Policy
from slotwise.slots.step import Limits

log = logging.getLogger("slotwise")

_MIB = 1 << 20
_DEFAULT_CACHE_RAM = 8192 * _MIB
_OWN_TYPES = ("none", "ngram-map-k4v", "draft-simple")


def wants_draft_model(settings: Settings) -> bool:
    return bool(settings.draft_model or settings.draft_repo) and "none" not in settings.spec_types


def policy_of(settings: Settings, limits: Limits, has_draft_model: bool, has_head: bool = False) -> Policy:
    if settings.context_shift and not limits.can_shift:
        log.warning("this model's cells cannot be shifted, so a context shift recomputes what it keeps")
    if settings.cache_reuse and not limits.can_shift:
        log.warning("--cache-reuse is off: this model's cells cannot be shifted")
    if not limits.drafts and wanted_rollback(settings):
        log.warning("drafts are off: this model's memory cannot roll back")
    if settings.slot_prompt_similarity >= 1:
        log.warning(
            "-sps %g: no prefix saves that share of a prompt, so none is fetched", settings.slot_prompt_similarity
        )
    return Policy(
        _drafting(settings, has_draft_model, has_head),
        stream_pause=settings.stream_pause and settings.stream_pause / 1000,
        continuous=settings.cont_batching,
        deterministic=settings.deterministic,
        max_queue=settings.max_queue,
        cache_reuse=settings.cache_reuse,
        fetch_share=settings.slot_prompt_similarity,
        archive_when_idle=settings.cache_idle_slots,
    )


def _drafting(settings: Settings, has_draft_model: bool, has_head: bool) -> Drafting:
    types = set(settings.spec_types)
    if "none" in types:
        if others := sorted(types - {"none"}) + ["the draft model"] * bool(settings.draft_model or settings.draft_repo):
            log.warning("--spec-type none turns off %s", ", ".join(others))
        if not settings.spec_default:
            return Drafting(ngrams=False)
        types = set()
    for flag, length in (("draft-n-max", settings.spec_draft_n_max), ("ngram-map-k4v-size-m", settings.ngram_draft)):
        if length is not None and length < settings.spec_draft_n_min:
            log.warning("--spec-%s %d is below --spec-draft-n-min, so all such drafts are dropped", flag, length)
    if "draft-simple" in types and not has_draft_model:
        log.warning("--spec-type draft-simple has no draft model (-md): ngram-map-k4v runs in its place")
    if "draft-mtp" in types and has_draft_model:
        log.warning("--spec-type draft-mtp is off: the draft model takes the head's place")
    elif "draft-mtp" in types and not has_head:
        log.warning("--spec-type draft-mtp finds no head that it can use in this file: ngram-map-k4v runs in its place")
    for lacking in sorted(types - {*_OWN_TYPES, "draft-mtp"}):
        log.warning("--spec-type %s is not available: ngram-map-k4v runs in its place", lacking)
    by_model = has_draft_model or has_head
    return Drafting(
        ngrams=types != {"draft-mtp" if has_head else "draft-simple"} or settings.spec_default or not by_model,
        model=by_model,
        head=has_head,
        length=settings.spec_draft_n_max,
        minimum=settings.spec_draft_n_min,
        ngram_size=settings.ngram_size,
        ngram_length=settings.ngram_draft,
        ngram_hits=settings.ngram_hits,
    )


def load_draft_model(settings: Settings, target: Model, options: ContextOptions) -> DraftModel | None:
    if not wants_draft_model(settings):
        return None
    kinds = [kind for kind in settings.spec_types if kind.startswith("draft-")]
    if kinds and "draft-simple" not in kinds:
        log.warning("the draft model is not loaded, as it is for --spec-type %s", kinds[0])
        return None
    source = ModelSource(
        settings.draft_model, settings.draft_repo, "", settings.hf_token, settings.offline, settings.weight_type, False
    )
    path = locate(source).path
    options = draft_context_options(settings, options)
    try:
        with ExitStack() as on_failure:
            model = on_failure.enter_context(closing(Model(path, draft_model_options(settings, path))))
            draft = DraftModel(model, options, target.vocabulary)
            on_failure.pop_all()
        return draft
    except EngineError as error:
        raise StartupError(f"cannot use {path} as a draft model: {error}") from None


def cell_fingerprint(settings: Settings, options: ContextOptions, model: str, projector: Path | None) -> str:
    """Names everything that a cell's content and layout depend on. Stored cells load only where it is the same."""
    files = [file_fingerprint(path) for path in [projector, *(path for path, _ in settings.adapters)] if path]
    layout = (options.key_type, options.value_type, options.flash_attention, options.rope, options.embeddings)
    changes = (settings.metadata_overrides, settings.image_min_tokens, settings.image_max_tokens)
    return hashlib.sha256(repr((version("llama-cpp-python"), model, files, layout, changes)).encode()).hexdigest()[:16]


def weights_digest(settings: Settings, model: Path, projector: Path | None) -> str:
    """Names every byte of the weights, of which a fingerprint takes samples. Only cells kept in files need that."""
    if not (settings.cache_dir or settings.slot_save_path):
        return ""
    digest = identity_digest if settings.temporary_cache and not settings.slot_save_path else content_digest
    return "+".join(digest(path) for path in [model, projector, *(path for path, _ in settings.adapters)] if path)


def open_store(settings: Settings, limits: Limits, cells: str, decides: bool, weights: str = "") -> Store:
    ram: float = 0 if decides else min(_DEFAULT_CACHE_RAM, free_memory() // 4)
    if settings.cache_ram is not None:
        ram = math.inf if settings.cache_ram < 0 else settings.cache_ram * _MIB
    try:
        capacity = settings.cache_dir_size * _MIB
        disk = Disk(Path(settings.cache_dir), capacity, cells, weights) if settings.cache_dir else None
        return Store(ram, disk, limits.rewinds)
    except OSError as error:
        raise StartupError(f"--cache-dir {settings.cache_dir}: {error.strerror}") from None
