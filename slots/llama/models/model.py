"""A loaded GGUF file: its weights, metadata and vocabulary."""

import ctypes
from pathlib import Path
from typing import Any

from slotwise.slots.llama.binding.kernels import Kernels
from slotwise.slots.llama.binding.native import EngineError, exiting_on_abort, lib, take_error
from slotwise.slots.llama.models.loading import ModelOptions, model_params
from slotwise.slots.llama.models.vocabulary import Vocabulary

__all__ = ["Model", "ModelOptions"]

_WITHOUT_CACHE = ("clef", "t5encoder")  # they read both ways without saying so in their metadata
_WITHOUT_ROW_CHOICE = ("cogvlm",)  # the engine gives their first rows of logits, whichever rows are asked for
_NUMA_MODES = {"distribute": 1, "isolate": 2, "numactl": 3}


class Model:
    def __init__(self, path: Path, options: ModelOptions) -> None:
        if options.numa and not options.dry_run:
            lib.llama_numa_init(_NUMA_MODES[options.numa])
        self.path = path
        self.kernels = Kernels.choose(options.kernels)
        self.kernels.select(options.packs_weights, locks_memory="mlock" in options.load_mode)
        self._params = model_params(options)
        take_error()
        with exiting_on_abort(path):
            self.handle = lib.llama_model_load_from_file(bytes(path), self._params)
        if not self.handle:
            raise EngineError(take_error())
        try:
            if refusal := take_error(about="metadata override"):
                raise EngineError(refusal)
            self._describe(options)
            self.adapters = [self._load_adapter(adapter) for adapter in options.adapters]
        except EngineError:
            self.close()
            raise

    def _describe(self, options: ModelOptions) -> None:
        self.vocabulary = Vocabulary(lib.llama_model_get_vocab(self.handle))
        self.metadata = {
            self._read(lib.llama_model_meta_key_by_index, index): self._read(
                lib.llama_model_meta_val_str_by_index, index
            )
            for index in range(lib.llama_model_meta_count(self.handle))
        }
        for key, value in options.overrides:  # the engine lists only what the file says
            self.metadata[key] = str(value).lower() if isinstance(value, bool) else str(value)
        self.architecture = self.metadata["general.architecture"]
        self.trained_length: int = lib.llama_model_n_ctx_train(self.handle)
        self.layers: int = lib.llama_model_n_layer(self.handle)
        self.rotary: bool = lib.llama_model_rope_type(self.handle) != lib.LLAMA_ROPE_TYPE_NONE
        self.width: int = lib.llama_model_n_embd_inp(self.handle)
        self.parameters: int = lib.llama_model_n_params(self.handle)
        self.size: int = lib.llama_model_size(self.handle)
        self.weight_type: str = lib.llama_ftype_name(lib.llama_model_ftype(self.handle)).decode()
        self.recurrent = bool(lib.llama_model_is_recurrent(self.handle) or lib.llama_model_is_hybrid(self.handle))
        self.sliding_window: int = lib.llama_model_n_swa(self.handle)
        self.needs_all_outputs = self.architecture in _WITHOUT_ROW_CHOICE
        self.has_head = options.head
        self.output_width: int = lib.llama_model_n_embd_out(self.handle)
        self.classes: int = lib.llama_model_n_cls_out(self.handle)
        self.causal = self.metadata.get(f"{self.architecture}.attention.causal") != "false"
        self.causal &= self.architecture not in _WITHOUT_CACHE
        if lib.llama_model_is_diffusion(self.handle) or (
            lib.llama_model_has_encoder(self.handle) and lib.llama_model_has_decoder(self.handle)
        ):
            raise EngineError(f"{self.architecture} is a diffusion or encoder-decoder model, and those are not served")

    def _load_adapter(self, path: Path) -> Any:
        if not path.is_file():
            raise EngineError(f"the adapter {path} is not a file")
        adapter = lib.llama_adapter_lora_init(self.handle, bytes(path))
        if not adapter:
            raise EngineError(f"the adapter {path}: {take_error()}")
        if lib.llama_adapter_get_alora_n_invocation_tokens(adapter):
            raise EngineError(f"the adapter {path} is an activated LoRA, and those are not served")
        return adapter

    def _read(self, function: Any, index: int) -> str:
        buffer = ctypes.create_string_buffer(function(self.handle, index, None, 0) + 1)
        function(self.handle, index, buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def close(self) -> None:
        lib.llama_model_free(self.handle)
        self.handle = None
