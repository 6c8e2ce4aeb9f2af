"""Llama and Mistral."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.rope import Rope
from slotwise.server.models.importer.safetensors import Array, StoredTensor
from slotwise.server.models.importer.vocabulary import tokenizer_metadata
from slotwise.server.models.importer.weights import Shape, Weights


class Llama:
    architecture = "llama"

    def __init__(self, folder: Path, config: Json) -> None:
        if (activation := config.get("hidden_act", "silu")) not in ("silu", "swish"):
            raise Unconvertible(f"its activation is {activation}, not silu")
        self.layers = int(config["num_hidden_layers"])
        self.width = int(config["hidden_size"])
        self.ffn_width = int(config["intermediate_size"])
        self.heads = int(config["num_attention_heads"])
        self.kv_heads = int(config.get("num_key_value_heads") or self.heads)
        self.head_size = int(config.get("head_dim") or self.width // self.heads)
        self.vocab_size = int(config["vocab_size"])
        self.tied = bool(config.get("tie_word_embeddings"))
        self.rope = Rope(config, self.head_size)
        sizes: Metadata = {
            "block_count": self.layers,
            "context_length": int(config["max_position_embeddings"]),
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "vocab_size": self.vocab_size,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps", 1e-6)),
            **self.rope.metadata,
        }
        self.metadata = {f"llama.{key}": value for key, value in sizes.items()}
        self.metadata |= tokenizer_metadata(folder, config)

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        # Older checkpoints saved the rotary frequencies, which the engine computes.
        left = Weights({name: tensor for name, tensor in stored.items() if not name.endswith(".inv_freq")})
        separate_output = not self.tied or "lm_head.weight" in left
        tensors = self.rope.tensors()
        for theirs, ours, shape in self._modules(separate_output):
            tensors.append(self._take(left, f"{theirs}.weight", f"{ours}.weight", shape, separate_output))
            if theirs.endswith("_proj") and f"{theirs}.bias" in left:
                tensors.append(self._take(left, f"{theirs}.bias", f"{ours}.bias", shape[:1], separate_output))
        left.finish("Llama")
        return tensors

    def _modules(self, separate_output: bool) -> Iterator[tuple[str, str, Shape]]:
        """The checkpoint's name, the engine's name and the weight's shape."""
        width, ffn = self.width, self.ffn_width
        query, key_value = self.heads * self.head_size, self.kv_heads * self.head_size
        yield "model.embed_tokens", "token_embd", (self.vocab_size, width)
        for layer in range(self.layers):
            for theirs, ours, shape in (
                ("input_layernorm", "attn_norm", (width,)),
                ("self_attn.q_proj", "attn_q", (query, width)),
                ("self_attn.k_proj", "attn_k", (key_value, width)),
                ("self_attn.v_proj", "attn_v", (key_value, width)),
                ("self_attn.o_proj", "attn_output", (width, query)),
                ("post_attention_layernorm", "ffn_norm", (width,)),
                ("mlp.gate_proj", "ffn_gate", (ffn, width)),
                ("mlp.up_proj", "ffn_up", (ffn, width)),
                ("mlp.down_proj", "ffn_down", (width, ffn)),
            ):
                yield f"model.layers.{layer}.{theirs}", f"blk.{layer}.{ours}", shape
        yield "model.norm", "output_norm", (width,)
        if separate_output:
            yield "lm_head", "output", (self.vocab_size, width)

    def _take(self, left: Weights, theirs: str, ours: str, shape: Shape, separate_output: bool) -> Tensor:
        source = left.take(theirs, shape)
        if ".attn_q." in ours or ".attn_k." in ours:
            return Tensor(ours, shape, partial(_interleave_halves, source, self.head_size))
        makes_logits = ours == ("output.weight" if separate_output else "token_embd.weight")
        return Tensor(ours, shape, source.read, sensitive=makes_logits)


def _interleave_halves(source: StoredTensor, head_size: int) -> Array:
    """transformers rotates row i of a head with row i + size/2; the engine rotates neighbours."""
    halves = source.read().reshape(source.shape[0] // head_size, 2, head_size // 2, -1)
    return halves.transpose(0, 2, 1, 3).reshape(source.shape)
