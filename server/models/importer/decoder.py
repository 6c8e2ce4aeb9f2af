"""What the text-generating architectures share. Each subclass says only how it differs."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.rope import Rope
from slotwise.server.models.importer.safetensors import Array, StoredTensor
from slotwise.server.models.importer.vocabulary import tokenizer_metadata
from slotwise.server.models.importer.weights import Shape, Weights

Module = tuple[str, str, Shape]  # the checkpoint's name, the engine's name and the weight's shape


class Decoder:
    architecture: str
    family: str  # its name in a refusal
    activations: tuple[str, ...] = ("silu", "swish")
    biased: tuple[str, ...] = ()  # the endings of the modules whose bias the engine reads

    def __init__(self, folder: Path, config: Json) -> None:
        if (activation := config.get("hidden_act", self.activations[0])) not in self.activations:
            raise Unconvertible(f"its activation is {activation}, not {self.activations[0]}")
        if config.get("attention_bias") and not self.biased:
            raise Unconvertible(f"its attention has biases, which the engine's {self.family} lacks")
        self.layers = int(config["num_hidden_layers"])
        self.length = int(config["max_position_embeddings"])
        self.width = int(config["hidden_size"])
        self.ffn_width = int(config["intermediate_size"])
        self.heads = int(config["num_attention_heads"])
        self.kv_heads = int(config.get("num_key_value_heads") or self.heads)
        self.head_size = int(config.get("head_dim") or self.width // self.heads)
        self.vocab_size = int(config["vocab_size"])
        self.tied = bool(config.get("tie_word_embeddings"))
        self.rope = self._rope(config)
        sizes: Metadata = {
            "block_count": self.layers,
            "context_length": self.length,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "vocab_size": self.vocab_size,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            **self._settings(config),
            **(self.rope.metadata if self.rope else {}),
        }
        self.metadata = {f"{self.architecture}.{key}": value for key, value in sizes.items()}
        self.metadata |= self._tokenizer(folder, config)

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        # Older checkpoints saved the rotary frequencies, which the engine computes.
        left = Weights({name: tensor for name, tensor in stored.items() if not name.endswith(".inv_freq")})
        modules = list(self._modules())
        output = "token_embd"
        if not self.tied or "lm_head.weight" in left:
            modules.append(("lm_head", output := "output", (self.vocab_size, self.width)))
        tensors = self.rope.tensors() if self.rope else []
        for theirs, ours, shape in modules:
            read = self._reader(left, f"{theirs}.weight", shape)
            tensors.append(Tensor(f"{ours}.weight", shape, read, ours == output, exact=ours == "position_embd"))
            if theirs.endswith(self.biased) and f"{theirs}.bias" in left:
                tensors.append(Tensor(f"{ours}.bias", shape[:1], self._reader(left, f"{theirs}.bias", shape[:1])))
        left.finish(self.family)
        return tensors

    def _rope(self, config: Json) -> Rope | None:
        return Rope(config, self.head_size, scalings=("linear", "yarn"))

    def _settings(self, config: Json) -> Metadata:
        """The architecture's keys besides its sizes and its rope."""
        return {"attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps", 1e-6))}

    def _tokenizer(self, folder: Path, config: Json) -> Metadata:
        return tokenizer_metadata(folder, config, strict=True)

    def _modules(self) -> Iterator[Module]:
        yield "model.embed_tokens", "token_embd", (self.vocab_size, self.width)
        for layer in range(self.layers):
            for theirs, ours, shape in self._attention() + self._feed_forward():
                yield f"model.layers.{layer}.{theirs}", f"blk.{layer}.{ours}", shape
        yield "model.norm", "output_norm", (self.width,)

    def _attention(self) -> list[Module]:
        query, key_value = self.heads * self.head_size, self.kv_heads * self.head_size
        return [
            ("input_layernorm", "attn_norm", (self.width,)),
            ("self_attn.q_proj", "attn_q", (query, self.width)),
            ("self_attn.k_proj", "attn_k", (key_value, self.width)),
            ("self_attn.v_proj", "attn_v", (key_value, self.width)),
            ("self_attn.o_proj", "attn_output", (self.width, query)),
        ]

    def _head_norms(self) -> list[Module]:
        return [(f"self_attn.{part}_norm", f"attn_{part}_norm", (self.head_size,)) for part in "qk"]

    def _feed_forward(self) -> list[Module]:
        return [
            ("post_attention_layernorm", "ffn_norm", (self.width,)),
            ("mlp.gate_proj", "ffn_gate", (self.ffn_width, self.width)),
            ("mlp.up_proj", "ffn_up", (self.ffn_width, self.width)),
            ("mlp.down_proj", "ffn_down", (self.width, self.ffn_width)),
        ]

    def _reader(self, left: Weights, name: str, shape: Shape) -> Callable[[], Array]:
        """Claims a stored tensor. The function gives its values as the engine wants them."""
        return left.take(name, shape).read

    def _require_heads_to_fill_width(self) -> None:
        if self.heads * self.head_size != self.width:
            raise Unconvertible(f"its heads do not add up to hidden_size, as the engine's {self.family} needs")
