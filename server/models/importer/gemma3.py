"""Gemma 3's language model, alone or out of a checkpoint that also sees images."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.decoder import Decoder, Module
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.rope import Rope
from slotwise.server.models.importer.safetensors import Array, StoredTensor, to_float32
from slotwise.server.models.importer.weights import Shape, Weights

# The published text_config holds only the settings that differ from these.
_DEFAULTS = {
    "vocab_size": 262_208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131_072,
    "tie_word_embeddings": True,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}
_VISION = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")
_TEXT = re.compile(r"^(language_model\.model|model\.language_model)\.")
_LAYERS_OF_27B = 62


class Gemma3(Decoder):
    architecture = "gemma3"
    family = "Gemma 3"
    activations = ("gelu_pytorch_tanh",)

    def __init__(self, folder: Path, config: Json) -> None:
        ends = {"eos_token_id": config["eos_token_id"]} if config.get("eos_token_id") else {}
        text = _DEFAULTS | config.get("text_config", config) | ends
        if text.get("use_bidirectional_attention"):
            raise Unconvertible("its attention is not causal")
        super().__init__(folder, text | {"hidden_act": text["hidden_activation"]})
        # The engine infers this number from the count of layers. The queries' norm makes up for a wrong guess.
        assumed = self.width // self.heads if self.layers == _LAYERS_OF_27B else self.head_size
        self.query_scale = math.sqrt(assumed / text["query_pre_attn_scalar"])

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        text = {_TEXT.sub("model.", name): tensor for name, tensor in stored.items() if not _VISION.match(name)}
        return super().tensors({name.removeprefix("language_model."): tensor for name, tensor in text.items()})

    def _rope(self, config: Json) -> Rope:
        full = (config.get("rope_parameters") or {}).get("full_attention")
        return Rope(config | {"rope_parameters": full}, self.head_size, scalings=("linear",))

    def _settings(self, config: Json) -> Metadata:
        keys = super()._settings(config)
        if cap := config.get("final_logit_softcapping"):
            keys["final_logit_softcapping"] = float(cap)
        if kinds := config.get("layer_types"):
            slides = [kinds[layer] == "sliding_attention" for layer in range(self.layers)]
        else:
            slides = [bool((layer + 1) % config["sliding_window_pattern"]) for layer in range(self.layers)]
        if not any(slides):
            return keys
        local = (config.get("rope_parameters") or {}).get("sliding_attention") or {}
        if local.get("rope_type", "default") != "default":
            raise Unconvertible("its sliding layers have rope scaling")
        keys["attention.sliding_window"] = int(config["sliding_window"])
        keys["attention.sliding_window_pattern"] = slides
        keys["rope.freq_base_swa"] = float(local.get("rope_theta") or config["rope_local_base_freq"])
        return keys

    def _attention(self) -> list[Module]:
        after = ("post_attention_layernorm", "post_attention_norm", (self.width,))
        return [*super()._attention(), *self._head_norms(), after]

    def _feed_forward(self) -> list[Module]:
        _, *matrices = super()._feed_forward()
        return [
            ("pre_feedforward_layernorm", "ffn_norm", (self.width,)),
            *matrices,
            ("post_feedforward_layernorm", "post_ffw_norm", (self.width,)),
        ]

    def _reader(self, left: Weights, name: str, shape: Shape) -> Callable[[], Array]:
        source = left.take(name, shape)
        if not name.endswith("norm.weight"):
            return source.read
        scale = self.query_scale if ".q_norm." in name else 1
        return lambda: (to_float32(source.read()) + 1) * scale  # Gemma stores a norm's weight less one
