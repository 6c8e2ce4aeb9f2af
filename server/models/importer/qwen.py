"""Qwen2, Qwen2.5 and Qwen3, with the embedding models and rerankers that are made from them."""

from collections.abc import Mapping
from pathlib import Path

from gguf import PoolingType

from slotwise.server.models.importer.checkpoint import Json, is_qwen3_reranker
from slotwise.server.models.importer.decoder import Decoder, Module
from slotwise.server.models.importer.model import Metadata, Tensor, Unconvertible
from slotwise.server.models.importer.pooling import pooling_of
from slotwise.server.models.importer.safetensors import StoredTensor

# The prompt that Qwen3-Reranker was trained on, with the default instruction from its model card.
_RERANK_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
_ANSWERS = ["yes", "no"]


class _Qwen(Decoder):
    def __init__(self, folder: Path, config: Json) -> None:
        if config.get("is_causal") is False:
            raise Unconvertible("its attention is not causal")
        self.pooling = self._pooling(folder)
        super().__init__(folder, config)
        self.tied |= bool(self.pooling)  # it predicts no tokens, so it may have been saved without lm_head

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        # sentence-transformers saves the model without its head, and so without this prefix.
        prefix = "model." if "embed_tokens.weight" in stored else ""
        return super().tensors({prefix + name: tensor for name, tensor in stored.items()})

    def _pooling(self, folder: Path) -> PoolingType:
        return pooling_of(folder)

    def _settings(self, config: Json) -> Metadata:
        window = config.get("use_sliding_window") and config.get("sliding_window", 4096)
        slides = config.get("max_window_layers", 28) < self.layers
        if kinds := config.get("layer_types"):
            slides = "sliding_attention" in kinds
        if slides and window and window < self.length:
            raise Unconvertible(f"it uses a sliding window, which the engine's {self.family} lacks")
        return super()._settings(config) | ({"pooling_type": int(self.pooling)} if self.pooling else {})


class Qwen2(_Qwen):
    architecture = "qwen2"
    family = "Qwen2"
    biased = ("q_proj", "k_proj", "v_proj")

    def __init__(self, folder: Path, config: Json) -> None:
        super().__init__(folder, config)
        self._require_heads_to_fill_width()


class Qwen3(_Qwen):
    architecture = "qwen3"
    family = "Qwen3"

    def __init__(self, folder: Path, config: Json) -> None:
        super().__init__(folder, {"head_dim": 128} | config)
        if self.pooling is PoolingType.RANK:
            tokens = self.metadata["tokenizer.ggml.tokens"]
            assert isinstance(tokens, list)
            self.answers = [list(map(str, tokens)).index(answer) for answer in _ANSWERS]
            self.metadata |= {
                "qwen3.classifier.output_labels": _ANSWERS,
                "tokenizer.chat_templates": ["rerank"],
                "tokenizer.chat_template.rerank": _RERANK_PROMPT,
            }

    def tensors(self, stored: Mapping[str, StoredTensor]) -> list[Tensor]:
        tensors = {tensor.name: tensor for tensor in super().tensors(stored)}
        if self.pooling is not PoolingType.RANK:
            return list(tensors.values())
        # The score is the probability of "yes" against "no", which needs only their rows of the output matrix.
        output = tensors.pop("output.weight", tensors["token_embd.weight"])
        head = Tensor("cls.output.weight", (2, self.width), lambda: output.read()[self.answers], exact=True)
        return [*tensors.values(), head]

    def _pooling(self, folder: Path) -> PoolingType:
        return PoolingType.RANK if is_qwen3_reranker(folder) else pooling_of(folder)

    def _attention(self) -> list[Module]:
        return super()._attention() + self._head_norms()
