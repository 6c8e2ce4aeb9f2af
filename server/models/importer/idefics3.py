"""Idefics3 and SmolVLM: a Llama, and a SigLIP encoder that becomes its projector."""

from collections.abc import Mapping
from pathlib import Path

from slotwise.server.models.importer.checkpoint import PREPROCESSOR, Json, read_json
from slotwise.server.models.importer.llama import Llama
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.safetensors import StoredTensor
from slotwise.server.models.importer.weights import Weights

_VISION, _CONNECTOR = "model.vision_model.", "model.connector."
# transformers saves only the settings that differ from these.
_TEXT_DEFAULTS = {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32}
_VISION_DEFAULTS = {
    "num_hidden_layers": 12,
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}


class Idefics3(Llama):
    def __init__(self, folder: Path, config: Json) -> None:
        text = _TEXT_DEFAULTS | config["text_config"]
        if (kind := text.get("model_type", "llama")) != "llama":
            raise Unconvertible(f"its language model is {kind}, not llama")
        super().__init__(folder, text | {"tie_word_embeddings": config.get("tie_word_embeddings")})

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        text = {name: tensor for name, tensor in stored.items() if not name.startswith((_VISION, _CONNECTOR))}
        return super().tensors({name.replace("model.text_model.", "model."): tensor for name, tensor in text.items()})


class Idefics3Projector:
    architecture = "clip"

    def __init__(self, folder: Path, config: Json) -> None:
        vision, preprocessor = _VISION_DEFAULTS | config["vision_config"], read_json(folder / PREPROCESSOR)
        if vision["hidden_act"] != "gelu_pytorch_tanh":
            raise Unconvertible(f"its image encoder's activation is {vision['hidden_act']}, not gelu_pytorch_tanh")
        self.layers = int(vision["num_hidden_layers"])
        self.width = int(vision["hidden_size"])
        self.ffn_width = int(vision["intermediate_size"])
        self.tile = int(vision["image_size"])
        self.patch = int(vision["patch_size"])
        self.merge = int(config.get("scale_factor", 2))
        self.text_width = int((_TEXT_DEFAULTS | config["text_config"])["hidden_size"])
        sizes: Metadata = {
            "block_count": self.layers,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "attention.head_count": int(vision["num_attention_heads"]),
            "attention.layer_norm_epsilon": float(vision["layer_norm_eps"]),
            "image_size": self.tile,
            "patch_size": self.patch,
            "projection_dim": self.text_width,
            "projector.scale_factor": self.merge,
            "preproc_image_size": int(preprocessor.get("size", {}).get("longest_edge", self.tile)),
            "image_mean": [float(value) for value in preprocessor["image_mean"]],
            "image_std": [float(value) for value in preprocessor["image_std"]],
        }
        self.metadata = {f"clip.vision.{key}": value for key, value in sizes.items()}
        self.metadata |= {"clip.has_vision_encoder": True, "clip.projector_type": "idefics3", "clip.use_gelu": True}

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        weights = Weights({name: tensor for name, tensor in stored.items() if name.startswith((_VISION, _CONNECTOR))})
        width, ffn = self.width, self.ffn_width
        kernel = (width, 3, self.patch, self.patch)
        tensors = weights.layer(f"{_VISION}embeddings.patch_embedding", "v.patch_embd", kernel, exact=True)
        places = weights.take(f"{_VISION}embeddings.position_embedding.weight", ((self.tile // self.patch) ** 2, width))
        tensors.append(Tensor("v.position_embd.weight", places.shape, places.read, exact=True))
        for layer in range(self.layers):
            for theirs, ours, shape in (
                ("layer_norm1", "ln1", (width,)),
                ("self_attn.q_proj", "attn_q", (width, width)),
                ("self_attn.k_proj", "attn_k", (width, width)),
                ("self_attn.v_proj", "attn_v", (width, width)),
                ("self_attn.out_proj", "attn_out", (width, width)),
                ("layer_norm2", "ln2", (width,)),
                ("mlp.fc1", "ffn_up", (ffn, width)),
                ("mlp.fc2", "ffn_down", (width, ffn)),
            ):
                source = f"{_VISION}encoder.layers.{layer}.{theirs}"
                tensors += weights.layer(source, f"v.blk.{layer}.{ours}", shape, sensitive=True)
        tensors += weights.layer(f"{_VISION}post_layernorm", "v.post_ln", (width,))
        out = weights.take(f"{_CONNECTOR}modality_projection.proj.weight", (self.text_width, width * self.merge**2))
        weights.finish("Idefics3")
        return [*tensors, Tensor("mm.model.fc.weight", out.shape, out.read, sensitive=True)]
