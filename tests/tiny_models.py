"""Small seeded GGUF files with random weights, for architectures that have no small trained model."""

import gguf
import numpy as np


def start_model(path, architecture, metadata, extra_tokens=()):
    """A writer that lacks only tensors. `metadata` keys that start with a dot get the architecture's name.

    The vocabulary is the 256 bytes, a double space, then <|endoftext|>, <|im_start|>, <|im_end|> and `extra_tokens`.
    """
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        _add(writer, architecture + key if key.startswith(".") else key, value)
    if architecture != "clip" and "general.type" not in metadata:
        add_vocabulary(writer, extra_tokens)
    return writer


def write_model(path, architecture, metadata, tensors, seed=0, extra_tokens=(), scale=1.0, weight_type="F32"):
    """`tensors` maps names to shapes or arrays."""
    writer = start_model(path, architecture, metadata, extra_tokens)
    rng = np.random.default_rng(seed)
    for name, shape in tensors.items():
        if isinstance(shape, np.ndarray):
            values = shape
        elif "norm" in name and name.endswith("weight"):
            values = np.ones(shape)
        else:
            values = rng.normal(size=shape) * scale / np.sqrt(shape[-1])
        kind = gguf.GGMLQuantizationType[weight_type if values.ndim > 1 and values.shape[-1] % 32 == 0 else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(values.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def vocabulary_size(extra_tokens=()):
    return 260 + len(extra_tokens)


def _add(writer, key, value):
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    adders.get(type(value), writer.add_array)(key, value)


def add_vocabulary(writer, extra_tokens):
    characters = gguf.vocab.bytes_to_unicode()
    space = characters[32]
    plain = [*(characters[byte] for byte in range(256)), space * 2]  # the engine insists on one merge
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *extra_tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(plain + control)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(plain) + [gguf.TokenType.CONTROL] * len(control))
    writer.add_token_merges([f"{space} {space}"])
    writer.add_bos_token_id(len(plain))
    writer.add_eos_token_id(len(plain) + 2)
    writer.add_add_bos_token(False)


WIDTH, HEADS, HIDDEN = 128, 2, 256


def dimensions(layers=2, length=4096):
    return {
        ".block_count": layers,
        ".context_length": length,
        ".embedding_length": WIDTH,
        ".feed_forward_length": HIDDEN,
        ".attention.head_count": HEADS,
        ".attention.head_count_kv": HEADS,
        ".attention.layer_norm_rms_epsilon": 1e-5,
    }


def llama_tensors(layers=2, vocabulary=260):
    tensors = {"token_embd.weight": (vocabulary, WIDTH), "output_norm.weight": (WIDTH,)}
    tensors["output.weight"] = (vocabulary, WIDTH)
    for layer in range(layers):
        block = {f"attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
        block |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "ffn_down": (WIDTH, HIDDEN)}
        block |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
        tensors |= {f"blk.{layer}.{name}.weight": shape for name, shape in block.items()}
    return tensors


def write_llama(path, metadata=(), seed=0, extra_tokens=(), weight_type="F32"):
    """Far quicker than the real test model, for tests that need no sense from it."""
    tensors = llama_tensors(vocabulary=vocabulary_size(extra_tokens))
    return write_model(path, "llama", dimensions() | dict(metadata), tensors, seed, extra_tokens, 2.0, weight_type)
