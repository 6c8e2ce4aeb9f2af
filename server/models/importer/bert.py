"""BERT and XLM-RoBERTa, as embedding models or as cross-encoders."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from gguf import PoolingType

from slotwise.server.models.importer import SECOND_SEGMENT_KEY
from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.pooling import pooling_of
from slotwise.server.models.importer.safetensors import Array, StoredTensor, to_float32
from slotwise.server.models.importer.unigram import is_unigram, unigram_metadata
from slotwise.server.models.importer.vocabulary import read_tokenizer
from slotwise.server.models.importer.weights import Weights
from slotwise.server.models.importer.wordpiece import wordpiece_metadata


class Bert:
    architecture = "bert"
    family = "BERT"
    head = ("pooler.dense", "classifier")  # a classifier's two layers
    first_position = 0

    def __init__(self, folder: Path, config: Json) -> None:
        if (activation := config.get("hidden_act", "gelu")) not in ("gelu", "gelu_new", "gelu_pytorch_tanh"):
            raise Unconvertible(f"its activation is {activation}, not gelu")
        if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
            raise Unconvertible(f"its positions are {positions}, not absolute")
        self.layers = int(config["num_hidden_layers"])
        self.width = int(config["hidden_size"])
        self.ffn_width = int(config["intermediate_size"])
        self.length = int(config["max_position_embeddings"]) - self.first_position
        self.vocab_size = int(config["vocab_size"])
        self.segments = int(config.get("type_vocab_size", 2))
        self.labels = _labels(config) if config["architectures"][0].endswith("SequenceClassification") else []
        tokenizer, settings = read_tokenizer(folder)
        unigram = is_unigram(tokenizer)  # XLM-RoBERTa's, which puts both texts of a pair in the first segment
        self.reads_pairs = bool(self.labels) and self.segments > 1 and not unigram
        sizes: Metadata = {
            "block_count": self.layers,
            "context_length": self.length,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "attention.head_count": int(config["num_attention_heads"]),
            "attention.layer_norm_epsilon": float(config.get("layer_norm_eps", 1e-12)),
            "attention.causal": False,
            "pooling_type": int(PoolingType.RANK if self.labels else pooling_of(folder)),
        }
        if self.labels:
            sizes["classifier.output_labels"] = self.labels
        self.metadata = {f"bert.{key}": value for key, value in sizes.items()}
        if unigram:
            self.metadata |= unigram_metadata(tokenizer, settings, config)
        else:
            self.metadata |= wordpiece_metadata(folder, config, spare_tokens=self.vocab_size * self.reads_pairs)
        if self.reads_pairs:
            self.metadata[SECOND_SEGMENT_KEY] = self.vocab_size

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        unused: tuple[str, ...] = ("cls.", "lm_head.", "embeddings.position_ids")
        if not self.labels or "pooler.dense" not in self.head:
            unused += ("pooler.",)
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
            tensors += weights.layer(self.head[0], "cls", (width, width), exact=True)
            tensors += weights.layer(self.head[1], "cls.output", (len(self.labels), width), exact=True)
        weights.finish(self.family)
        return tensors

    def _embeddings(self, weights: Weights) -> list[Tensor]:
        words = weights.take("embeddings.word_embeddings.weight", (self.vocab_size, self.width))
        segments = weights.take("embeddings.token_type_embeddings.weight", (self.segments, self.width))
        first = self.first_position
        positions = weights.take("embeddings.position_embeddings.weight", (first + self.length, self.width))
        shape = (self.vocab_size * (1 + self.reads_pairs), self.width)
        read = partial(_for_both_segments, words, segments) if self.reads_pairs else words.read
        return [
            Tensor("token_embd.weight", shape, read, sensitive=True),
            Tensor("token_types.weight", segments.shape, segments.read, exact=True),
            Tensor("position_embd.weight", (self.length, self.width), lambda: positions.read()[first:], exact=True),
        ]


class XlmRoberta(Bert):
    family = "XLM-RoBERTa"
    head = ("classifier.dense", "classifier.out_proj")

    def __init__(self, folder: Path, config: Json) -> None:
        self.first_position = int(config.get("pad_token_id", 1)) + 1  # it numbers positions on from the padding's id
        super().__init__(folder, config)


def _for_both_segments(words: StoredTensor, segments: StoredTensor) -> Array:
    """The engine adds the first segment's vector to every token, so a second table carries the difference."""
    table, (first, second, *_) = to_float32(words.read()), to_float32(segments.read())
    return np.concatenate([table, table + (second - first)])


def _modern_name(name: str) -> str:
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _labels(config: Json) -> list[str]:
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers leaves its default out
    return [str(names[key]) for key in sorted(names, key=int)]
