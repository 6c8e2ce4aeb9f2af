"""GPT-2, which has a table of positions in place of rope."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.decoder import Decoder, Module
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.safetensors import Array, StoredTensor
from slotwise.server.models.importer.weights import Shape, Weights

_USUAL_NAMES = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "activation_function": "hidden_act",
}
_MASKS = (".attn.bias", ".attn.masked_bias")  # older checkpoints saved the causal mask


class Gpt2(Decoder):
    architecture = "gpt2"
    family = "GPT-2"
    activations = ("gelu_new", "gelu", "gelu_fast", "gelu_pytorch_tanh")
    biased = ("ln_1", "ln_2", "ln_f", "c_attn", "c_proj", "c_fc")

    def __init__(self, folder: Path, config: Json) -> None:
        if not config.get("scale_attn_weights", True) or config.get("scale_attn_by_inverse_layer_idx"):
            raise Unconvertible("it scales attention in a way that the engine's GPT-2 does not")
        usual = {"tie_word_embeddings": True} | {_USUAL_NAMES.get(key, key): value for key, value in config.items()}
        super().__init__(folder, usual | {"intermediate_size": config.get("n_inner") or 4 * usual["hidden_size"]})

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        named = {name.removeprefix("transformer."): tensor for name, tensor in stored.items()}
        return super().tensors({name: tensor for name, tensor in named.items() if not name.endswith(_MASKS)})

    def _rope(self, config: Json) -> None:
        return None

    def _settings(self, config: Json) -> Metadata:
        return {"attention.layer_norm_epsilon": float(config.get("layer_norm_epsilon", 1e-5))}

    def _modules(self) -> Iterator[Module]:
        width, ffn = self.width, self.ffn_width
        yield "wte", "token_embd", (self.vocab_size, width)
        yield "wpe", "position_embd", (self.length, width)
        for layer in range(self.layers):
            for theirs, ours, shape in (
                ("ln_1", "attn_norm", (width,)),
                ("attn.c_attn", "attn_qkv", (3 * width, width)),
                ("attn.c_proj", "attn_output", (width, width)),
                ("ln_2", "ffn_norm", (width,)),
                ("mlp.c_fc", "ffn_up", (ffn, width)),
                ("mlp.c_proj", "ffn_down", (width, ffn)),
            ):
                yield f"h.{layer}.{theirs}", f"blk.{layer}.{ours}", shape
        yield "ln_f", "output_norm", (width,)

    def _reader(self, left: Weights, name: str, shape: Shape) -> Callable[[], Array]:
        if ".c_" not in name:
            return left.take(name, shape).read
        source = left.take(name, shape[::-1])  # its Conv1D layers hold their matrices transposed
        return lambda: source.read().T.copy()
