"""BERT, as an embedding model or as a cross-encoder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from gguf import PoolingType

from slotwise.server.models.importer import SECOND_SEGMENT_KEY
from slotwise.server.models.importer.checkpoint import MODULES, POOLING, Json, read_json, read_json_list
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.safetensors import Array, StoredTensor, to_float32
from slotwise.server.models.importer.weights import Weights
from slotwise.server.models.importer.wordpiece import wordpiece_metadata

_POOLINGS = {"mean": PoolingType.MEAN, "cls": PoolingType.CLS, "lasttoken": PoolingType.LAST}
_OLDER_POOLING_NAMES = {"mean_tokens": "mean", "cls_token": "cls"}


class Bert:
    architecture = "bert"

    def __init__(self, folder: Path, config: Json) -> None:
        if (activation := config.get("hidden_act", "gelu")) not in ("gelu", "gelu_new", "gelu_pytorch_tanh"):
            raise Unconvertible(f"its activation is {activation}, not gelu")
        if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
            raise Unconvertible(f"its positions are {positions}, not absolute")
        self.layers = int(config["num_hidden_layers"])
        self.width = int(config["hidden_size"])
        self.ffn_width = int(config["intermediate_size"])
        self.length = int(config["max_position_embeddings"])
        self.vocab_size = int(config["vocab_size"])
        self.segments = int(config.get("type_vocab_size", 2))
        self.labels = _labels(config) if "BertForSequenceClassification" in config["architectures"] else []
        self.reads_pairs = bool(self.labels) and self.segments > 1
        sizes: Metadata = {
            "block_count": self.layers,
            "context_length": self.length,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "attention.head_count": int(config["num_attention_heads"]),
            "attention.layer_norm_epsilon": float(config.get("layer_norm_eps", 1e-12)),
            "attention.causal": False,
            "pooling_type": int(PoolingType.RANK if self.labels else _pooling(folder)),
        }
        if self.labels:
            sizes["classifier.output_labels"] = self.labels
        self.metadata = {f"bert.{key}": value for key, value in sizes.items()}
        self.metadata |= wordpiece_metadata(folder, config, spare_tokens=self.vocab_size * self.reads_pairs)
        if self.reads_pairs:
            self.metadata[SECOND_SEGMENT_KEY] = self.vocab_size

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        unused = ("cls.", "embeddings.position_ids", *(() if self.labels else ("pooler.",)))
        named = {_modern_name(name): tensor for name, tensor in stored.items()}
        weights = Weights({name: tensor for name, tensor in named.items() if not name.startswith(unused)})
        width, ffn = self.width, self.ffn_width
        tensors = self._embeddings(weights) + weights.layer("embeddings.LayerNorm", "token_embd_norm", (width,))
        for layer in range(self.layers):
            for theirs, ours, shape in (
                ("attention.self.query", "attn_q", (width, width)),
                ("attention.self.key", "attn_k", (width, width)),
                ("attention.self.value", "attn_v", (width, width)),
                ("attention.output.dense", "attn_output", (width, width)),
                ("attention.output.LayerNorm", "attn_output_norm", (width,)),
                ("intermediate.dense", "ffn_up", (ffn, width)),
                ("output.dense", "ffn_down", (width, ffn)),
                ("output.LayerNorm", "layer_output_norm", (width,)),
            ):
                tensors += weights.layer(f"encoder.layer.{layer}.{theirs}", f"blk.{layer}.{ours}", shape)
        if self.labels:
            tensors += weights.layer("pooler.dense", "cls", (width, width), exact=True)
            tensors += weights.layer("classifier", "cls.output", (len(self.labels), width), exact=True)
        weights.finish("BERT")
        return tensors

    def _embeddings(self, weights: Weights) -> list[Tensor]:
        words = weights.take("embeddings.word_embeddings.weight", (self.vocab_size, self.width))
        segments = weights.take("embeddings.token_type_embeddings.weight", (self.segments, self.width))
        positions = weights.take("embeddings.position_embeddings.weight", (self.length, self.width))
        shape = (self.vocab_size * (1 + self.reads_pairs), self.width)
        read = partial(_for_both_segments, words, segments) if self.reads_pairs else words.read
        return [
            Tensor("token_embd.weight", shape, read, sensitive=True),
            Tensor("token_types.weight", segments.shape, segments.read, exact=True),
            Tensor("position_embd.weight", positions.shape, positions.read, exact=True),
        ]


def _for_both_segments(words: StoredTensor, segments: StoredTensor) -> Array:
    """The engine adds the first segment's vector to every token, so a second table carries the difference."""
    table, (first, second, *_) = to_float32(words.read()), to_float32(segments.read())
    return np.concatenate([table, table + (second - first)])


def _modern_name(name: str) -> str:
    return name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _labels(config: Json) -> list[str]:
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers leaves its default out
    return [str(names[key]) for key in sorted(names, key=int)]


def _pooling(folder: Path) -> PoolingType:
    """What sentence-transformers does after the encoder. Normalising is up to each request."""
    pooling = PoolingType.NONE
    for module in read_json_list(folder / MODULES):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling" and f"{module['path']}/config.json" == POOLING:
            settings = read_json(folder / POOLING)
            modes = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "mode_" in key]
            mode = settings.get("pooling_mode") or " and ".join(_OLDER_POOLING_NAMES.get(m, m) for m in modes)
            if mode not in _POOLINGS:
                raise Unconvertible(f"its pooling is {mode}, not mean, cls or lasttoken")
            pooling = _POOLINGS[mode]
        elif kind not in ("Transformer", "Normalize"):
            raise Unconvertible(f"it has a {kind} module after its encoder")
    return pooling
