"""Phi-3, Phi-3.5 and Phi-4, whose attention and feed-forward matrices are stored fused."""

from pathlib import Path

from slotwise.server.models.importer.checkpoint import Json
from slotwise.server.models.importer.decoder import Decoder, Module
from slotwise.server.models.importer.model import NAME_SUFFIX, Metadata
from slotwise.server.models.importer.rope import Rope
from slotwise.server.models.importer.vocabulary import read_tokenizer

_DEFAULTS = {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}
_OLDER_ROPE_NAMES = {"su": "longrope", "yarn": "longrope"}
# The engine looks these up in any model that has "Phi-3" in its name, and fails if one is missing.
_PHI3_TOKENS = {"<unk>", "<s>", "</s>", "<|endoftext|>"}


class Phi3(Decoder):
    architecture = "phi3"
    family = "Phi-3"

    def __init__(self, folder: Path, config: Json) -> None:
        super().__init__(folder, _DEFAULTS | config)
        self._require_heads_to_fill_width()
        # Phi-3's markers swallow the white space after them, which the engine knows only from the model's name.
        added = read_tokenizer(folder)[0].get("added_tokens") or []
        if any(token.get("rstrip") for token in added) and {token["content"] for token in added} >= _PHI3_TOKENS:
            self.metadata[NAME_SUFFIX] = "Phi-3"

    def _rope(self, config: Json) -> Rope:
        given = config.get("rope_parameters") or config.get("rope_scaling") or {}
        kind = given.get("rope_type") or given.get("type") or "default"
        given = given | {"rope_type": _OLDER_ROPE_NAMES.get(kind, kind)}
        return Rope(config | {"rope_parameters": given}, self.head_size, scalings=("longrope",), partial=True)

    def _settings(self, config: Json) -> Metadata:
        # The engine attends to the whole context. Given a window, it warns of that at each start.
        window = int(config.get("sliding_window") or 0)
        return super()._settings(config) | {"attention.sliding_window": window if window < self.length else 0}

    def _attention(self) -> list[Module]:
        return [
            ("input_layernorm", "attn_norm", (self.width,)),
            ("self_attn.qkv_proj", "attn_qkv", ((self.heads + 2 * self.kv_heads) * self.head_size, self.width)),
            ("self_attn.o_proj", "attn_output", (self.width, self.width)),
        ]

    def _feed_forward(self) -> list[Module]:
        return [
            ("post_attention_layernorm", "ffn_norm", (self.width,)),
            ("mlp.gate_up_proj", "ffn_up", (2 * self.ffn_width, self.width)),
            ("mlp.down_proj", "ffn_down", (self.width, self.ffn_width)),
        ]
