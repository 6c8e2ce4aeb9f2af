"""A random Qwen2-VL with its projector, whose images take fewer positions than cells, and pictures to show it."""

import base64
import io

import numpy as np
from PIL import Image

from tests.tiny_models import WIDTH, dimensions, llama_tensors, vocabulary_size, write_model

CELL = 28  # pixels on a side of what becomes one token
_MARKS = ("<|vision_start|>", "<|vision_end|>")
_SEEN, _PATCH = 32, 14


def write_qwen2vl(folder, metadata=()):
    """The model's path and the projector's."""
    text = dimensions() | {".rope.dimension_sections": [8, 12, 12, 0]} | dict(metadata)
    tensors = llama_tensors(vocabulary=vocabulary_size(_MARKS))
    model = write_model(folder / "qwen2vl.gguf", "qwen2vl", text, tensors, extra_tokens=_MARKS, scale=2.0)

    sizes = {"image_size": 560, "patch_size": _PATCH, "embedding_length": _SEEN, "feed_forward_length": 2 * _SEEN}
    sizes |= {"projection_dim": WIDTH, "block_count": 1, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    sizes |= {"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-6}
    vision = {f".vision.{key}": value for key, value in sizes.items()}
    vision |= {".has_vision_encoder": True, ".projector_type": "qwen2vl_merger"}
    layers = {f"v.blk.0.attn_{part}": (_SEEN, _SEEN) for part in ("q", "k", "v", "out")}
    layers |= {"v.blk.0.ffn_up": (2 * _SEEN, _SEEN), "v.blk.0.ffn_down": (_SEEN, 2 * _SEEN)}
    layers |= {"v.blk.0.ln1": (_SEEN,), "v.blk.0.ln2": (_SEEN,), "mm.0": (64, 4 * _SEEN), "mm.2": (WIDTH, 64)}
    tensors = dict.fromkeys(("v.patch_embd.weight", "v.patch_embd.weight.1"), (_SEEN, 3, _PATCH, _PATCH))
    for name, shape in layers.items():
        tensors |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return model, write_model(folder / "mmproj.gguf", "clip", vision, tensors)


def write_gemma4_projector(path):
    """Its images attend both ways, and have up to 1,120 tokens of three pixels a side."""
    sizes = {"image_size": 224, "patch_size": 1, "embedding_length": _SEEN, "feed_forward_length": 0, "block_count": 0}
    sizes |= {"projection_dim": WIDTH, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    sizes |= {"attention.head_count": 1, "attention.layer_norm_epsilon": 1e-6}
    vision = {f".vision.{key}": value for key, value in sizes.items()}
    vision |= {".has_vision_encoder": True, ".projector_type": "gemma4uv"}
    tensors = {"v.patch_embd.weight": (_SEEN, 27), "v.patch_embd.bias": (_SEEN,)}
    tensors |= {"v.position_embd.weight": (2, 1120, _SEEN), "mm.input_projection.weight": (WIDTH, _SEEN)}
    for index, width in enumerate((27, _SEEN, _SEEN), 1):
        tensors |= {f"v.patch_norm.{index}.{part}": (width,) for part in ("weight", "bias")}
    return write_model(path, "clip", vision, tensors)


def noise(seed, columns=4, rows=3):
    pixels = np.random.default_rng(seed).integers(0, 256, (rows * CELL, columns * CELL, 3), np.uint8)
    return Image.fromarray(pixels)


def encoded(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def data_url(picture, kind="PNG", **options):
    return f"data:image/{kind.lower()};base64,{base64.b64encode(encoded(picture, kind, **options)).decode()}"


def parts(*pieces):
    """Content parts: a picture or a URL is an image, and any other string is text."""
    urls = [piece if isinstance(piece, str) else data_url(piece) for piece in pieces]
    return [
        {"type": "image_url", "image_url": {"url": url}}
        if url.startswith(("data:", "http:", "file:"))
        else {"type": "text", "text": url}
        for url in urls
    ]
