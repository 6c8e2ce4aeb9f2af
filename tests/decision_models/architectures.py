"""Metadata and tensor shapes for a small model of each architecture that decision models are built on."""

import numpy as np

from tests.tiny_models import HEADS, HIDDEN, WIDTH, dimensions, llama_tensors

HEAD = WIDTH // HEADS
SQUARE, ROW = (WIDTH, WIDTH), (WIDTH,)
FEED_FORWARD = {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
ATTENTION = {f"attn_{part}": SQUARE for part in ("q", "k", "v", "output")}
HEAD_NORMS = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
CONVOLUTION = {"shortconv.conv": (WIDTH, 3), "shortconv.in_proj": (3 * WIDTH, WIDTH), "shortconv.out_proj": SQUARE}
LAYER_NORM = {".attention.layer_norm_epsilon": 1e-5}
BOTH_WAYS = {".attention.causal": False}


def weights(prefix, shapes):
    return {f"{prefix}{name}.weight": shape for name, shape in shapes.items()}


def biased(prefix, shapes):
    biases = {f"{prefix}{name}.bias": np.linspace(-0.1, 0.1, shape[0]) for name, shape in shapes.items()}
    return weights(prefix, shapes) | biases


def llama(vocabulary):
    return "llama", dimensions(), llama_tensors(vocabulary=vocabulary)


def qwen35(vocabulary):
    """A recurrent layer between two of attention."""
    metadata = dimensions(layers=3) | {
        ".rope.dimension_sections": [12, 10, 10, 0],
        ".attention.recurrent_layers": [False, True, False],
        ".ssm.conv_kernel": 4,
        ".ssm.inner_size": WIDTH,
        ".ssm.state_size": HEAD,
        ".ssm.time_step_rank": HEADS,
        ".ssm.group_count": HEADS,
    }
    common = FEED_FORWARD | {"attn_norm": ROW, "post_attention_norm": ROW}
    recurrent = {"attn_qkv": (3 * WIDTH, WIDTH), "attn_gate": SQUARE, "ssm_conv1d": (3 * WIDTH, 4), "ssm_out": SQUARE}
    recurrent |= {"ssm_alpha": (HEADS, WIDTH), "ssm_beta": (HEADS, WIDTH), "ssm_norm": (HEAD,)}
    tensors = weights("", {"token_embd": (vocabulary, WIDTH), "output": (vocabulary, WIDTH), "output_norm": ROW})
    tensors |= weights("blk.1.", common | recurrent)
    tensors |= {"blk.1.ssm_a": np.full(HEADS, -0.002), "blk.1.ssm_dt.bias": np.zeros(HEADS)}  # it forgets slowly
    for layer in (0, 2):
        tensors |= weights(f"blk.{layer}.", common | ATTENTION | HEAD_NORMS | {"attn_q": (2 * WIDTH, WIDTH)})
    return "qwen35", metadata, tensors


def qwen35_both_ways(vocabulary):
    name, metadata, tensors = qwen35(vocabulary)
    return name, metadata | BOTH_WAYS, tensors


def qwen35_pointer(vocabulary):
    name, metadata, tensors = qwen35(vocabulary)
    return name, metadata | {".embedding_length_out": 32}, tensors | biased("", {"cls.output": (32, WIDTH)})


def clef(vocabulary):
    _, metadata, tensors = qwen35(vocabulary)
    metadata |= LAYER_NORM | {".decision.routing_block_count": 1, ".decision.block_count": 1, ".decision.head_count": 2}
    block = {f"cross_attn_{part}": SQUARE for part in "qkvo"} | {"cross_attn_norm": ROW, "ffn_norm": ROW}
    block |= {"ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    tensors |= biased("dec.blk.0.", block | {"cross_attn_norm_kv": ROW})
    tensors |= biased("dec.blk.1.", block | {f"attn_{part}": SQUARE for part in "qkvo"} | {"attn_norm": ROW})
    tensors |= biased("decision.", {f"{name}_norm": ROW for name in ("hidden", "option_summary", "field", "option")})
    tensors |= biased("decision.", {"scorer": (WIDTH, 4 * WIDTH), "scorer_out": (1, WIDTH)})
    projections = ("memory", "question", "option_question", "global", "option_context", "option_lexical")
    tensors |= weights("decision.proj_", dict.fromkeys(projections, SQUARE))
    return "clef", metadata, tensors | {"decision.scales": np.ones(3), "token_types.weight": (3, WIDTH)}


def decision2(vocabulary):
    tensors = llama_tensors(vocabulary=vocabulary) | weights("blk.0.", HEAD_NORMS) | weights("blk.1.", HEAD_NORMS)
    tensors |= biased("decision.", {"option_norm": ROW, "query_norm": ROW, "option_mlp": SQUARE})
    tensors |= weights("decision.", {"key": SQUARE, "query": SQUARE, "query_mlp": SQUARE, "scorer_out": (1, WIDTH)})
    return "vllm-decision2", dimensions() | LAYER_NORM, tensors


def granite_switch(vocabulary):
    """The vocabulary's last token turns its one adapter on."""
    metadata = dimensions() | {".logit_scale": 1.0, ".adapters.count": 1, ".adapters.lora_rank": 8}
    metadata |= {".adapters.token_ids_activate": [vocabulary - 1], ".adapters.token_ids_substitute": [ord("#")]}
    tensors = weights("", {"token_embd": (vocabulary, WIDTH), "output": (vocabulary, WIDTH), "output_norm": ROW})
    block = FEED_FORWARD | {"attn_norm": ROW, "ffn_norm": ROW, "attn_qkv": (3 * WIDTH, WIDTH), "attn_output": SQUARE}
    for layer in range(2):
        tensors |= weights(f"blk.{layer}.", block)
        for name, (rows, columns) in (ATTENTION | FEED_FORWARD).items():
            second = np.stack([np.zeros((rows, 8)), np.cos(np.arange(rows * 8)).reshape(rows, 8) / 8])
            tensors |= {f"blk.{layer}.{name}.lora_a": (2, 8, columns), f"blk.{layer}.{name}.lora_b": second}
    return "graniteswitch", metadata, tensors


def _mask_head(layer):
    metadata = LAYER_NORM | BOTH_WAYS | {".decision.block_count": 1, "tokenizer.ggml.token_type_count": 3}
    block = {"attn_norm": ROW, "attn_qkv": (3 * WIDTH, WIDTH), "attn_output": SQUARE, "ffn_norm": ROW}
    tensors = biased(f"blk.{layer}.", block | {"ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)})
    tensors |= biased("", {"cls": SQUARE, "cls.norm": ROW, "cls.output": (1, WIDTH)})
    return metadata, tensors | {"token_types.weight": 1.5 * np.cos(np.arange(3 * WIDTH) ** 2).reshape(3, WIDTH)}


def modern_bert(vocabulary):
    metadata, tensors = _mask_head(2)
    tensors |= weights("", {"token_embd": (vocabulary, WIDTH), "token_embd_norm": ROW, "output_norm": ROW})
    block = {"attn_norm": ROW, "attn_qkv": (3 * WIDTH, WIDTH), "attn_output": SQUARE, "ffn_norm": ROW}
    block |= {"ffn_up": (2 * HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    return "modern-bert", dimensions(3) | metadata, tensors | weights("blk.0.", block) | weights("blk.1.", block)


def _liquid(vocabulary, attends):
    metadata = dimensions(len(attends)) | {".shortconv.l_cache": 3}
    metadata[".attention.head_count_kv"] = [HEADS * layer for layer in attends]
    tensors = {"token_embd.weight": (vocabulary, WIDTH)}
    for layer, attention in enumerate(attends):
        mixer = ATTENTION | HEAD_NORMS if attention else CONVOLUTION
        tensors |= weights(f"blk.{layer}.", FEED_FORWARD | {"attn_norm": ROW, "ffn_norm": ROW} | mixer)
    return metadata, tensors


def lfm2(vocabulary):
    metadata, tensors = _liquid(vocabulary, [True, False, True])
    return "lfm2", metadata, tensors | weights("", {"token_embd_norm": ROW, "output": (vocabulary, WIDTH)})


def lfm2_masks(vocabulary):
    metadata, tensors = _liquid(vocabulary, [True, False, True])
    head_metadata, head = _mask_head(3)
    metadata |= head_metadata | {".block_count": 4, ".attention.head_count_kv": [HEADS, 0, HEADS, HEADS]}
    return "lfm2", metadata, tensors | head | {"token_embd_norm.weight": ROW}


def lfm3(vocabulary):
    metadata, tensors = _liquid(vocabulary, [True, False, True, True])
    metadata |= BOTH_WAYS | {".attention.sliding_window": 16, ".rope.freq_base_swa": 10000.0}
    metadata[".attention.sliding_window_pattern"] = [False, False, True, False]
    tensors |= weights("", {"output_norm": ROW, "output": (vocabulary, WIDTH), "rope_freqs": np.ones(HEAD // 2)})
    return "lfm3", metadata, tensors | {f"blk.{layer}.attn_gate.weight": (HEADS, WIDTH) for layer in (0, 2, 3)}


def projector():
    """Qwen2-VL's, which gives an image positions in two dimensions."""
    sizes = {"embedding_length": WIDTH, "feed_forward_length": HIDDEN, "block_count": 1, "projection_dim": WIDTH}
    sizes |= {"attention.head_count": HEADS, "attention.layer_norm_epsilon": 1e-5, "image_size": 64, "patch_size": 4}
    sizes |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    metadata = {".has_vision_encoder": True, ".projector_type": "qwen2vl_merger", ".use_gelu": True}
    block = {f"attn_{part}": SQUARE for part in ("q", "k", "v", "out")} | {"ln1": ROW, "ln2": ROW}
    tensors = biased("v.blk.0.", block | {"ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)})
    tensors |= biased("", {"v.post_ln": ROW, "mm.0": (WIDTH, 4 * WIDTH), "mm.2": SQUARE})
    tensors |= dict.fromkeys(["v.patch_embd.weight", "v.patch_embd.weight.1"], (WIDTH, 3, 4, 4))
    return "clip", metadata | {f".vision.{key}": value for key, value in sizes.items()}, tensors
