"""Every flag. Spellings, variables and defaults are llama-server's; each class is a section of the help."""

import re
from dataclasses import dataclass

from slotwise.server.flags.spec import comma_list, escaped, integer, number, on_off_auto, one_of, option, switch

# fmt: off
_cache_type = one_of("f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")


def _layers(text: str) -> int:
    return {"auto": -1, "all": -2}.get(text) or integer(-2)(text)


def _token_bias(text: str) -> tuple[tuple[int, float]]:
    if not (match := re.fullmatch(r"(\d+)([+-](?:inf|\d*\.?\d+))", text)):
        raise ValueError("expected a token id, a sign and a number, such as 15043+1.5")
    return ((int(match[1]), float(match[2])),)


@dataclass(frozen=True)
class ModelFlags:
    """Model"""

    model: str = option("-m --model PATH", str, "", "a GGUF file or a safetensors folder", "MODEL")
    hf_repo: str = option("-hf -hfr --hf-repo REPO[:QUANT]", str, "",
        "a Hugging Face repository with GGUF or safetensors weights", "HF_REPO")
    hf_file: str = option("-hff --hf-file FILE", str, "", "the GGUF file to take from -hf", "HF_FILE")
    hf_token: str = option("-hft --hf-token TOKEN", str, "", "Hugging Face access token", "$HF_TOKEN")
    offline: bool = switch("--offline", False, "use only models that are already cached", "OFFLINE")
    weight_type: str = option("--weight-type TYPE", one_of("q8_0", "q4_0", "f16", "bf16", "f32"), "q8_0",
        "what safetensors weights are converted to: q8_0, q4_0, f16, bf16 or f32", "WEIGHT_TYPE")
    aliases: tuple[str, ...] = option("-a --alias NAMES", comma_list, (),
        "names for the model in the API, separated by commas", "ALIAS", adds=True)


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


@dataclass(frozen=True)
class SlotFlags:
    """Slots and context"""

    ctx_size: int = option("-c --ctx-size N", integer(0, 2**30), 0,
        "cells in the KV pool; 0 gives each slot the model's trained length", "CTX_SIZE")
    parallel: int = option("-np --parallel N", integer(-1, 240), -1,
        "requests that generate at once; -1 is 4 with --kv-unified", "N_PARALLEL")
    kv_unified: bool | None = switch("-kvu --kv-unified | -no-kvu --no-kv-unified", None,
        "let one slot use all of -c, not just its share (default: on unless -np is given)", "KV_UNIFIED")
    context_shift: bool = switch("--context-shift | --no-context-shift", False,
        "when the window is full, drop its middle and go on", "CONTEXT_SHIFT")
    keep: int | None = option("--keep N", integer(-1), None,
        "prompt tokens that survive a shift; -1 is all (default: a chat's system prompt)")
    cache_prompt: bool = switch("--cache-prompt | --no-cache-prompt", True,
        "reuse cached prefixes", "CACHE_PROMPT")


@dataclass(frozen=True)
class ReplyFlags:
    """Replies"""

    n_predict: int = option("-n --predict --n-predict N", integer(-1), -1,
        "tokens to generate when a request does not say; -1 is no limit", "N_PREDICT")
    stop: tuple[str, ...] = option("-r --reverse-prompt TEXT", escaped, (),
        "a stop string for requests that have none", adds=True)
    special: bool = switch("-sp --special", False, "show control tokens in replies")
    prefill_assistant: bool = switch("--prefill-assistant | --no-prefill-assistant", True,
        "continue a last message from the assistant", "PREFILL_ASSISTANT")


@dataclass(frozen=True)
class SamplingFlags:
    """Sampling (a GGUF file's own recommendations replace these defaults)"""

    samplers: list[str] | None = option("--samplers NAMES", lambda text: text.split(";"), None,
        "samplers in order, separated by semicolons")
    sampler_letters: str | None = option("--sampler-seq --sampling-seq LETTERS", str, None,
        "the same by letter, such as edskypmxt")
    seed: int | None = option("-s --seed N", integer(-1, 2**32 - 1), None, "random seed; -1 is a new one each time")
    ignore_eos: bool | None = switch("--ignore-eos", None, "never choose a token that ends the reply")
    temperature: float | None = option("--temp --temperature X", number, None, "0 is greedy", "TEMPERATURE")
    top_k: int | None = option("--top-k N", integer(), None, "0 is off", "TOP_K")
    top_p: float | None = option("--top-p X", number, None, "1 is off", "TOP_P")
    min_p: float | None = option("--min-p X", number, None, "0 is off", "MIN_P")
    top_n_sigma: float | None = option("--top-nsigma --top-n-sigma X", number, None, "-1 is off")
    xtc_probability: float | None = option("--xtc-probability X", number, None, "0 is off")
    xtc_threshold: float | None = option("--xtc-threshold X", number, None, "above 0.5 is off")
    typical_p: float | None = option("--typical --typical-p X", number, None, "1 is off")
    repeat_last_n: int | None = option("--repeat-last-n N", integer(), None,
        "tokens that the penalties look back on; -1 is the window")
    repeat_penalty: float | None = option("--repeat-penalty X", number, None, "1 is off", "REPEAT_PENALTY")
    presence_penalty: float | None = option("--presence-penalty X", number, None, "0 is off", "PRESENCE_PENALTY")
    frequency_penalty: float | None = option("--frequency-penalty X", number, None,
        "0 is off", "FREQUENCY_PENALTY")
    dry_multiplier: float | None = option("--dry-multiplier X", number, None, "strength of DRY; 0 is off")
    dry_base: float | None = option("--dry-base X", number, None, "how DRY grows with a repeat's length")
    dry_allowed_length: int | None = option("--dry-allowed-length N", integer(), None, "longest free repeat")
    dry_penalty_last_n: int | None = option("--dry-penalty-last-n N", integer(), None,
        "tokens that DRY looks back on; -1 is the window")
    dry_sequence_breakers: tuple[str, ...] | None = option("--dry-sequence-breaker TEXT",
        lambda text: () if text == "none" else escaped(text), None, "text that ends a repeat, or none", adds=True)
    adaptive_target: float | None = option("--adaptive-target X", number, None,
        "probability that adaptive_p aims for; negative is off")
    adaptive_decay: float | None = option("--adaptive-decay X", number, None, "how slowly adaptive_p adapts")
    dynatemp_range: float | None = option("--dynatemp-range X", number, None, "0 is off")
    dynatemp_exponent: float | None = option("--dynatemp-exp X", number, None, "dynamic temperature's exponent")
    mirostat: int | None = option("--mirostat N", integer(0, 2), None, "Mirostat's version; 0 is off")
    mirostat_eta: float | None = option("--mirostat-lr X", number, None, "Mirostat's learning rate")
    mirostat_tau: float | None = option("--mirostat-ent X", number, None, "Mirostat's target entropy")
    logit_bias: tuple[tuple[int, float], ...] | None = option("-l --logit-bias ID+BIAS", _token_bias, None,
        "change a token's logit, such as 15043+1 or 2-inf", adds=True)


@dataclass(frozen=True)
class ServerFlags:
    """Server"""

    host: tuple[str, ...] = option("--host HOSTS", comma_list, ("127.0.0.1",),
        "addresses to listen on, or socket paths that end in .sock, separated by commas", "HOST")
    port: int = option("--port N", integer(0, 65535), 9931, "port to listen on; 0 is any free one", "PORT")
    metrics: bool = switch("--metrics", False, "serve Prometheus metrics at /metrics", "ENDPOINT_METRICS")
    ui: bool = switch("--ui --webui | --no-ui --no-webui", True, "serve the page at /", "UI")
    verbosity: int = option("-lv --verbosity --log-verbosity N", integer(0), 3,
        "1 errors, 2 warnings, 3 information, 4 the engine's warnings, 5 everything", "LOG_VERBOSITY")
    verbose: bool = switch("-v --verbose --log-verbose", False, "log everything")
    help: bool = switch("-h --help --usage", False, "show this help and exit")
    version: bool = switch("--version", False, "show the version and exit")


SECTIONS = (ModelFlags, SlotFlags, EngineFlags, ReplyFlags, SamplingFlags, ServerFlags)


@dataclass(frozen=True)
class Settings(ModelFlags, SlotFlags, EngineFlags, ReplyFlags, SamplingFlags, ServerFlags):
    """The value of every flag."""
