"""Each published shape of config.json that the importer must read, scaled down, in the spelling it was published in."""

from typing import Any

Json = dict[str, Any]

_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}
_DECODER = _SIZES | {"num_key_value_heads": 2, "rms_norm_eps": 1e-6, "rope_theta": 1e6}


def _named(architecture: str, model_type: str) -> Json:
    return {"architectures": [architecture], "model_type": model_type}


def _longrope(kind: str, pairs: int) -> Json:
    return {
        "type": kind,
        "short_factor": [1 + pair / 4 for pair in range(pairs)],
        "long_factor": [2.0 + 3 * pair for pair in range(pairs)],
    }


_QWEN2 = _named("Qwen2ForCausalLM", "qwen2") | _DECODER | {"use_sliding_window": False, "sliding_window": 8}
_QWEN3 = _named("Qwen3ForCausalLM", "qwen3") | _DECODER | {"head_dim": 32, "attention_bias": False}
_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_GEMMA = _SIZES | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 8,
}
_GEMMA_TEXT = _named("Gemma3ForCausalLM", "gemma3_text") | _GEMMA
_SIGLIP = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
_PHI3 = _named("Phi3ForCausalLM", "phi3") | _DECODER | {"rope_theta": 1e4, "pad_token_id": 0}
_GPT2 = _named("GPT2LMHeadModel", "gpt2") | {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 256, "n_ctx": 256}
_XLMR = _SIZES | {"max_position_embeddings": 258, "pad_token_id": 1, "type_vocab_size": 1, "layer_norm_eps": 1e-5}

# The vocabulary's name, and the config.
CONFIGS: dict[str, tuple[str, Json]] = {
    "qwen2-tied": ("qwen2", _QWEN2 | {"tie_word_embeddings": True, "max_window_layers": 1}),
    "qwen2-yarn": ("qwen2", _QWEN2 | {"tie_word_embeddings": False, "rope_scaling": _YARN}),
    "qwen3": ("qwen2", _QWEN3 | {"tie_word_embeddings": True}),
    "qwen3-embedding": ("qwen2", _QWEN3 | {"tie_word_embeddings": False}),
    "qwen3-reranker": ("qwen2", _QWEN3 | {"tie_word_embeddings": True}),
    "gemma3-text": ("gemma", _GEMMA_TEXT | {"sliding_window_pattern": 6, "rope_local_base_freq": 10_000}),
    "gemma3-unusual": (
        "gemma",
        _GEMMA_TEXT
        | {"num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"]}
        | {"query_pre_attn_scalar": 8, "rope_local_base_freq": 100, "final_logit_softcapping": 3.0},
    ),
    "gemma3-multimodal": (
        "gemma",
        _named("Gemma3ForConditionalGeneration", "gemma3")
        | {"text_config": _GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}}
        | {"vision_config": _SIGLIP | {"image_size": 28, "patch_size": 14, "vision_use_head": False}}
        | {"mm_tokens_per_image": 4},
    ),
    "phi3-4k": ("phi3", _PHI3 | {"original_max_position_embeddings": 256, "sliding_window": 127}),
    # transformers picks longrope's factors by the prompt's length, and the engine by the context's. They agree when
    # both are above the trained length, as here, or neither is, as in the next.
    "phi3-128k": ("phi3", _PHI3 | {"original_max_position_embeddings": 4, "rope_scaling": _longrope("su", 8)}),
    "phi4-mini": (
        "gpt2",
        _PHI3
        | {"tie_word_embeddings": True, "partial_rotary_factor": 0.75, "sliding_window": 4096}
        | {"max_position_embeddings": 8192, "original_max_position_embeddings": 256}
        | {"rope_scaling": _longrope("longrope", 6)},
    ),
    "gpt2": ("gpt2", _GPT2 | {"layer_norm_epsilon": 1e-5}),
    "xlm-roberta-embedding": ("xlm-roberta", _named("XLMRobertaModel", "xlm-roberta") | _XLMR),
    "xlm-roberta-reranker": (
        "xlm-roberta",
        _named("XLMRobertaForSequenceClassification", "xlm-roberta") | _XLMR | {"id2label": {"0": "LABEL_0"}},
    ),
}
