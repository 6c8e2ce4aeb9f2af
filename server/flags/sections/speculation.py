"""Drafting tokens ahead, to check several in one step."""

from dataclasses import dataclass

from slotwise.server.flags.sections.devices import gpu_layers
from slotwise.server.flags.sections.engine import cache_type
from slotwise.server.flags.spec import comma_list, integer, one_of, option, switch

# fmt: off
_type = one_of("none", "draft-simple", "draft-eagle3", "draft-mtp", "draft-dflash", "draft-dspark", "draft-dflash2",
    "draft-lilicorr", "ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache")


@dataclass(frozen=True)
class SpeculationFlags:
    """Speculation"""

    spec_types: tuple[str, ...] = option("--spec-type TYPES", lambda text: tuple(map(_type, comma_list(text))), (),
        "none, ngram-map-k4v, draft-simple or draft-mtp, separated by commas; llama-server's other types are replaced "
        "by n-grams (default: n-grams, and the draft model or the model's MTP head if there is one)",
        "SPEC_TYPE", adds=True)
    spec_default: bool = switch("--spec-default", False, "add n-gram drafts to the types given")
    spec_draft_n_max: int | None = option("--spec-draft-n-max N", integer(0, 120), None,
        "draft this many tokens (default: as many as the measured costs say will pay)", "SPEC_DRAFT_N_MAX")
    spec_draft_n_min: int = option("--spec-draft-n-min N", integer(0, 120), 0,
        "drop drafts shorter than this", "SPEC_DRAFT_N_MIN")
    ngram_size: int | None = option("--spec-ngram-map-k4v-size-n N", integer(1, 64), None,
        "tokens that must match before an n-gram draft (default: 2 or more, trusted by length)")
    ngram_draft: int | None = option("--spec-ngram-map-k4v-size-m N", integer(1, 120), None,
        "length of an n-gram draft (default: as --spec-draft-n-max)")
    ngram_hits: int = option("--spec-ngram-map-k4v-min-hits N", integer(1), 1,
        "times that an n-gram must have occurred")
    draft_model: str = option("-md --model-draft --spec-draft-model PATH", str, "",
        "a smaller model with the same vocabulary", "SPEC_DRAFT_MODEL")
    draft_repo: str = option("-hfd -hfrd --hf-repo-draft --spec-draft-hf REPO[:QUANT]", str, "",
        "the same from Hugging Face", "SPEC_DRAFT_HF_REPO")
    draft_gpu_layers: int = option("-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl N",
        gpu_layers, -1,
        "the draft model's layers on the GPU", "N_GPU_LAYERS_DRAFT")
    draft_cache_type_k: str = option("-ctkd --cache-type-k-draft --spec-draft-type-k TYPE", cache_type, "f16",
        "type of the draft model's cached keys", "SPEC_DRAFT_CACHE_TYPE_K")
    draft_cache_type_v: str = option("-ctvd --cache-type-v-draft --spec-draft-type-v TYPE", cache_type, "f16",
        "type of the draft model's cached values", "SPEC_DRAFT_CACHE_TYPE_V")
