"""The models that Ollama has downloaded, and which of them only Ollama can load."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.models.cache import expanded
from slotwise.server.models.found import Found
from slotwise.server.models.gguf_metadata import Metadata, read_metadata

ADVICE = "get a standard GGUF of this model with -hf OWNER/NAME"

_FOLDERS = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")  # the second is the Linux service's
_BLOB = re.compile(r"sha256-[0-9a-f]{64}")
_LAYER = "application/vnd.ollama.image."
_DEFAULT_PREFIX = re.compile(r"^registry\.ollama\.ai/(?:library/)?")
_HUB_HOSTS = ("hf.co", "huggingface.co")
_OWN_ARCHITECTURES = (
    *("gptoss", "olmo3", "qwen25vl", "mllama"),
    *("glm4moelite", "glmocr", "deepseekocr", "nemotron_h_omni"),
)


def in_ollama() -> Iterator[Found]:
    """Named as `ollama list` names them."""
    for folder in [chosen] if (chosen := os.environ.get("OLLAMA_MODELS")) else _FOLDERS:
        store = expanded(folder)
        with suppress(OSError):  # the service's folder may be closed to this user
            for manifest in sorted(store.glob("manifests/*/*/*/*")):
                # It may be half written, or for a model that runs in Ollama's cloud and has no file.
                with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                    yield _of_manifest(store, manifest)


def _of_manifest(store: Path, manifest: Path) -> Found:
    host, owner, model, tag = manifest.parts[-4:]
    name = _DEFAULT_PREFIX.sub("", f"{host}/{owner}/{model}:{tag}")
    layers = json.loads(manifest.read_bytes())["layers"]
    files = {layer["mediaType"].removeprefix(_LAYER): layer["digest"].replace(":", "-") for layer in layers}
    blobs = {kind: store / "blobs" / file for kind, file in files.items() if _BLOB.fullmatch(file)}
    if not name.isprintable():
        raise ValueError(name)
    problem = warning = ""
    if "adapter" in blobs:
        problem = f"{name} is a model with a LoRA adapter: pass -m {blobs['model']} --lora {blobs['adapter']}"
    if "system" in blobs:
        warning = f"Ollama's system prompt for {name} is not applied: to use it, pass -sysf {blobs['system']}"
    repo = f"{owner}/{model}" if host in _HUB_HOSTS else ""
    return Found(
        blobs["model"], blobs.get("projector"), repo, name=name, source="ollama", problem=problem, warning=warning
    )


def is_ollamas(path: Path) -> bool:
    return bool(_BLOB.fullmatch(path.name))


def ollama_problem(found: Found) -> str:
    """Why the engine cannot load one of Ollama's files, as far as its header tells."""
    if found.problem or not is_ollamas(found.path):
        return found.problem
    with suppress(StartupError, OSError):  # a damaged file gets the same message as any other
        if found.name and not found.path.exists():
            return f"the file of {found.name} is missing from Ollama's folder: run `ollama pull {found.name}`"
        if difference := _difference(read_metadata(found.path)):
            return f"{found.name or found.path} is in a format that only Ollama loads ({difference}): {ADVICE}"
    return ""


def _difference(metadata: Metadata) -> str:
    """Ollama converts some models in a way of its own, and patches its copy of the engine to read them."""
    values, tensors = metadata.values, metadata.tensors
    architecture = values.get("general.architecture")
    if architecture in _OWN_ARCHITECTURES:
        return f"the engine has no architecture named {architecture}"
    if any(name.startswith(("v.", "mm.", "a.", "model.vision_tower.")) for name in tensors):
        return "the image or audio encoder is in the same file"
    own_tensors = {"lfm2": ("output_norm.weight",), "gemma3": ("dense.0.weight",)}.get(str(architecture), ())
    if own := [name for name in tensors if name.startswith("mtp.") or name.endswith(".ssm_dt") or name in own_tensors]:
        return f"the engine has no tensor named {own[0]}"
    if architecture == "gemma3" and "gemma3.attention.layer_norm_rms_epsilon" not in values:
        return "it lacks metadata that the engine needs"
    if architecture == "gemma4" and values.get("tokenizer.ggml.model") == "llama":  # it would load, and answer badly
        return "it names the wrong tokenizer"
    return ""
