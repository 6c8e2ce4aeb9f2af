"""A model as /api/tags, /api/ps and /api/show describe it: from its files, without loading it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson

from slotwise.server.api.dialects.ollama.facts import Facts, read_facts
from slotwise.server.api.dialects.ollama.wire import SAMPLER_OPTIONS, timestamp
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.flags.text_files import read_text_file
from slotwise.server.models.gguf_file import model_stem
from slotwise.server.models.gguf_metadata import read_metadata
from slotwise.server.parsers.formats.channels import find_channels

_TEMPLATE_KEY = "tokenizer.chat_template"


def listed_name(name: str, settings: Settings) -> str:
    """Open WebUI finds a model only by a name with a tag, and to Ollama's command a path is no name at all."""
    name = model_stem(Path(name).name) if settings.model and not settings.aliases else name
    return name if ":" in name else f"{name}:latest"


@dataclass(frozen=True, slots=True)
class Card:
    """Its methods read files, so call them away from the event loop."""

    name: str
    path: Path | None
    generates: bool
    embeds: bool
    sees: bool
    template: str = ""  # if not the file's own
    system: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # the defaults of a request
    template_file: Path | None = None

    def listing(self) -> dict[str, Any]:
        facts = self._facts()
        named = {"name": self.name, "model": self.name, "size": facts.size, "digest": facts.digest}
        return named | self._summary(facts)

    def show(self, verbose: bool) -> bytes:
        """JSON. With `verbose`, it holds the whole vocabulary."""
        facts = self._facts(verbose)
        values = {key: value for key, value in facts.metadata.values.items() if not key.startswith(_TEMPLATE_KEY)}
        options = [(name, self.options[name]) for name in ("num_ctx", *SAMPLER_OPTIONS) if name in self.options]
        shown = {
            "modelfile": "".join([f"FROM {self.name}\n", *(f"PARAMETER {name} {value}\n" for name, value in options)]),
            "parameters": "\n".join(f"{name:30} {value}" for name, value in options),
            "template": facts.metadata.values[_TEMPLATE_KEY],
            "system": self.system,
            "license": str(values.get("general.license", "")),
            "model_info": values | {"general.parameter_count": facts.metadata.parameters},
        }
        return orjson.dumps(shown | self._summary(facts))

    def _facts(self, verbose: bool = False) -> Facts:
        """With the template that is served in place of the file's."""
        try:
            facts = read_facts(self.path) if self.path else Facts(fingerprint=self.name)
            whole = self.path if verbose and facts.format == "gguf" else None
            metadata = read_metadata(whole, sys.maxsize) if whole else facts.metadata
            own = read_text_file(self.template_file, "--chat-template-file") if self.template_file else self.template
            values = metadata.values | {_TEMPLATE_KEY: own or str(metadata.values.get(_TEMPLATE_KEY, ""))}
            return replace(facts, metadata=replace(metadata, values=values))
        except (StartupError, OSError, UnicodeDecodeError) as error:
            raise RequestError(f"model '{self.name}' cannot be read: {error}", 404, "not_found_error") from None

    def _summary(self, facts: Facts) -> dict[str, Any]:
        family = str(facts.metadata.values.get("general.architecture", ""))
        capabilities = {
            "completion": self.generates,
            "tools": self.generates,  # where a template has no place for tools, the prompt describes them
            "insert": self.generates and facts.metadata.infills,
            "vision": self.sees,
            "embedding": self.embeds,
            "thinking": self.generates and find_channels(facts.metadata.values[_TEMPLATE_KEY]).think,
        }
        return {
            "modified_at": timestamp(facts.changed),
            "details": {
                "parent_model": "",
                "format": facts.format,
                "family": family,
                "families": [family, *(["clip"] if self.sees else [])],
                "parameter_size": _rounded(facts.metadata.parameters),
                "quantization_level": facts.quant,
            },
            "capabilities": [name for name, present in capabilities.items() if present],
        }


def show_verbosely(card: Card) -> bytes:
    """For a child process to call."""
    return card.show(verbose=True)


def _rounded(count: int) -> str:
    size, unit = next(((size, unit) for size, unit in ((1e9, "B"), (1e6, "M")) if count >= size), (1e3, "K"))
    return f"{count / size:.1f}{unit}" if count else ""
