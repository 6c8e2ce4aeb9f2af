"""KV cache, recurrent state and compute buffers at the dimensions of large models, beside llama-server's.

Both figures come from the engine's dry run, on sparse files that have the models' shapes and no weights.
"""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

from benchmarks.contestant import SLOTWISE
from tests.tiny_models import start_model, vocabulary_size

Shapes = dict[str, tuple[int, ...]]


def _dimensions(layers: int, width: int, hidden: int, heads: int, key_heads: int, head: int) -> dict[str, object]:
    sizes = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden, "context_length": 131072}
    attention = {"head_count": heads, "head_count_kv": key_heads, "key_length": head, "value_length": head}
    sizes |= {f"attention.{name}": value for name, value in (attention | {"layer_norm_rms_epsilon": 1e-6}).items()}
    return {f".{name}": value for name, value in sizes.items()}


def _attention(width: int, queries: int, keys: int) -> Shapes:
    norms = {"attn_norm": (width,), "post_attention_norm": (width,)}
    inputs = {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    return norms | inputs | {"attn_output": (width, queries)}


def _feed_forward(width: int, hidden: int) -> Shapes:
    return {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}


def gemma3() -> tuple[str, dict[str, object], int, list[Shapes]]:
    block = _attention(5376, 4096, 2048) | _feed_forward(5376, 21504)
    block |= {"attn_q_norm": (128,), "attn_k_norm": (128,), "ffn_norm": (5376,), "post_ffw_norm": (5376,)}
    return (
        "gemma3",
        _dimensions(62, 5376, 21504, 32, 16, 128) | {".attention.sliding_window": 1024},
        262208,
        [block] * 62,
    )


def gpt_oss() -> tuple[str, dict[str, object], int, list[Shapes]]:
    block = _attention(2880, 4096, 512) | {"attn_sinks": (64,), "attn_output.bias": (2880,)}
    block |= {"ffn_gate_inp": (32, 2880), "ffn_gate_inp.bias": (32,)}
    for part in ("gate", "up", "down"):
        block |= {f"ffn_{part}_exps": (32, 2880, 2880), f"ffn_{part}_exps.bias": (32, 2880)}
    metadata = _dimensions(24, 2880, 2880, 64, 8, 64) | {".attention.sliding_window": 128}
    metadata |= {".expert_count": 32, ".expert_used_count": 4, ".expert_feed_forward_length": 2880}
    return "gpt-oss", metadata, 201088, [block] * 24


def qwen35() -> tuple[str, dict[str, object], int, list[Shapes]]:
    common = _feed_forward(5120, 17408) | {"attn_norm": (5120,), "post_attention_norm": (5120,)}
    attention = common | _attention(5120, 6144, 1024)
    attention |= {"attn_q": (12288, 5120), "attn_q_norm": (256,), "attn_k_norm": (256,)}
    recurrent = common | {"attn_qkv": (10240, 5120), "attn_gate": (6144, 5120), "ssm_out": (5120, 6144)}
    recurrent |= {"ssm_conv1d": (10240, 4), "ssm_alpha": (48, 5120), "ssm_beta": (48, 5120), "ssm_norm": (128,)}
    recurrent |= {"ssm_dt.bias": (48,), "ssm_a": (48,)}
    state = {"conv_kernel": 4, "inner_size": 6144, "state_size": 128, "time_step_rank": 48, "group_count": 16}
    metadata = _dimensions(64, 5120, 17408, 24, 4, 256) | {f".ssm.{name}": value for name, value in state.items()}
    metadata |= {".rope.dimension_sections": [11, 11, 10, 0], ".rope.dimension_count": 64}
    return "qwen35", metadata, 248320, [recurrent, recurrent, recurrent, attention] * 16


MODELS = {"Gemma 3 27B": gemma3, "gpt-oss-20b": gpt_oss, "Qwen3.5 27B": qwen35}


def write_sparse(path: Path, architecture: str, metadata: dict[str, object], tokens: int, blocks: list[Shapes]) -> None:
    writer = start_model(path, architecture, metadata, [f"<unused{n}>" for n in range(tokens - vocabulary_size())])
    width = blocks[0]["attn_norm"][0]
    tensors = {"token_embd": (tokens, width), "output": (tokens, width), "output_norm": (width,)}
    tensors |= {f"blk.{index}.{name}": shape for index, block in enumerate(blocks) for name, shape in block.items()}
    total = 0
    for name, shape in tensors.items():
        quantised = len(shape) > 1 and shape[-1] % 32 == 0 and not name.endswith(("bias", "gate_inp"))
        kind = gguf.GGMLQuantizationType["Q4_0" if quantised else "F32"]
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        suffix = "" if name.endswith(("bias", "ssm_a")) else ".weight"
        writer.add_tensor_info(name + suffix, shape, np.dtype(np.float32), size, kind)
        total += size + writer.data_alignment
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + total)


def ours(flags: list[str]) -> tuple[float, float]:
    report = subprocess.run([SLOTWISE, "inspect", "--json", "--fit", "off", *flags], stdout=subprocess.PIPE, check=True)
    use = json.loads(report.stdout)["memory"]["RAM"]
    return use["cache"] / 2**20, use["compute"] / 2**20


def theirs(peer: str, flags: list[str]) -> tuple[float, float]:
    """It prints the dry run of --fit before it loads, and is stopped there."""
    with subprocess.Popen([peer, *flags, "-lv", "4", "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if found := re.search(r"- Host .*= *\d+ \+ *(\d+) \+ *(\d+)", line):
                    return float(found[1]), float(found[2])
        finally:
            process.kill()
    raise SystemExit("llama-server printed no memory breakdown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other flags go to both servers.")
    parser.add_argument("--peer", required=True, help="the path of llama-server")
    arguments, extra = parser.parse_known_args()
    print("| Model | `-c` | slotwise, MiB | llama-server, MiB | Ratio |\n|---|--:|--:|--:|--:|")
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_sparse(path := Path(folder, "model.gguf"), *model())
            for size in (32768, 131072):
                flags = ["-m", str(path), "-c", str(size), "-dev", "none", *extra]
                pair = ours(flags), theirs(arguments.peer, flags)
                cells = " | ".join(f"{cache:,.0f} + {compute:,.0f}" for cache, compute in pair)
                print(f"| {name} | {size:,} | {cells} | {sum(pair[0]) / sum(pair[1]):.2f} |", flush=True)


if __name__ == "__main__":
    main()
