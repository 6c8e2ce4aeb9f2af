"""A model as /api/tags, /api/ps and /api/show describe it: from its file, without loading it."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from slotwise.server.api.dialects.ollama.wire import timestamp
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.models.fingerprint import file_fingerprint
from slotwise.server.models.gguf_file import shard_paths
from slotwise.server.models.gguf_metadata import Metadata, read_metadata
from slotwise.server.parsers.formats.channels import find_channels

Json = dict[str, Any]

SAMPLER_OPTIONS = (
    *("seed", "temperature", "top_k", "top_p", "min_p", "typical_p", "repeat_last_n", "repeat_penalty"),
    *("presence_penalty", "frequency_penalty", "mirostat", "mirostat_tau", "mirostat_eta"),
)
_TEMPLATE_KEY = "tokenizer.chat_template"
_SHORT_ARRAY, _ANY_ARRAY = 16, 1 << 32


@dataclass(frozen=True, slots=True)
class Card:
    """Its methods read the file, so call them away from the event loop."""

    name: str
    path: Path
    generates: bool
    embeds: bool
    projector: Path | None = None
    template: str = ""  # if not the file's own
    system: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # the defaults of a request

    def listing(self) -> Json:
        with self._readable():
            changed = self.path.stat().st_mtime
            metadata, digest = _read(self.path, changed)
            size = sum(file.stat().st_size for file in (*shard_paths(self.path), self.projector) if file)
        family = str(metadata.values.get("general.architecture", ""))
        return {
            "name": self.name,
            "model": self.name,
            "modified_at": timestamp(changed),
            "size": size,
            "digest": digest,
            "details": {
                "parent_model": "",
                "format": "gguf",
                "family": family,
                "families": [family, *(["clip"] if self.projector else [])],
                "parameter_size": _rounded(metadata.parameters),
                "quantization_level": _quant(metadata.values.get("general.file_type")),
            },
            "capabilities": self._capabilities(metadata),
        }

    def show(self, verbose: bool) -> bytes:
        """JSON. With `verbose`, it holds the whole vocabulary."""
        listing = self.listing()
        with self._readable():
            metadata = (
                read_metadata(self.path, _ANY_ARRAY) if verbose else _read(self.path, self.path.stat().st_mtime)[0]
            )
        values = {key: value for key, value in metadata.values.items() if not key.startswith(_TEMPLATE_KEY)}
        options = [(name, self.options[name]) for name in ("num_ctx", *SAMPLER_OPTIONS) if name in self.options]
        shown = {
            "modelfile": "".join([f"FROM {self.name}\n", *(f"PARAMETER {name} {value}\n" for name, value in options)]),
            "parameters": "\n".join(f"{name:30} {value}" for name, value in options),
            "template": self._template(metadata),
            "system": self.system,
            "license": str(values.get("general.license", "")),
            "model_info": values | {"general.parameter_count": metadata.parameters},
        }
        return orjson.dumps(shown | {key: listing[key] for key in ("details", "capabilities", "modified_at")})

    def _template(self, metadata: Metadata) -> str:
        return self.template or str(metadata.values.get(_TEMPLATE_KEY, ""))

    def _capabilities(self, metadata: Metadata) -> list[str]:
        has = {
            "completion": self.generates,
            "tools": self.generates,  # where a template has no place for tools, the prompt describes them
            "insert": self.generates and metadata.infills,
            "vision": self.projector,
            "embedding": self.embeds,
            "thinking": self.generates and find_channels(self._template(metadata)).think,
        }
        return [name for name, present in has.items() if present]

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (StartupError, OSError) as error:
            raise RequestError(f"model '{self.name}' cannot be read: {error}", 404, "not_found_error") from None


@lru_cache(256)
def _read(path: Path, _changed: float) -> tuple[Metadata, str]:
    """Ollama's digest is of a manifest, and has 64 digits. Ours stands for the file."""
    return read_metadata(path, _SHORT_ARRAY), hashlib.sha256(file_fingerprint(path).encode()).hexdigest()


def _rounded(count: int) -> str:
    size, unit = next(((size, unit) for size, unit in ((1e9, "B"), (1e6, "M")) if count >= size), (1e3, "K"))
    return f"{count / size:.1f}{unit}"


def _quant(file_type: object) -> str:
    from gguf import LlamaFileType  # slow to import

    return next((re.sub("^(MOSTLY|ALL)_", "", kind.name) for kind in LlamaFileType if kind == file_type), "unknown")
