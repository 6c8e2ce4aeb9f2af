"""Say what a model is and how much memory these flags will need, without loading its weights."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import switch
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import context_options, model_source, warn_of_unmet
from slotwise.server.loading.fit.estimate import Estimator, draft_path
from slotwise.server.loading.fit.shrink import MIB, fitted, free_by_place
from slotwise.server.loading.projector import projector_path
from slotwise.server.loading.purpose import Purpose, purpose_of
from slotwise.server.models.locate import locate
from slotwise.slots.llama.binding.devices import RAM, offload_devices
from slotwise.slots.llama.binding.memory import can_measure
from slotwise.slots.llama.binding.native import EngineError
from slotwise.slots.llama.models.model import Model


@dataclass(frozen=True)
class Flags(Settings):
    """The inspect mode"""

    as_json: bool = switch("--json", False, "print JSON, with sizes in bytes")


def main(settings: Flags) -> int:
    report = _report(settings)
    if settings.as_json:
        print(json.dumps(report, indent=2))
        return 0
    memory = report.pop("memory")
    for name, value in report.items():
        if value:
            print(f"{name.replace('_', ' '):<16}{f'{value:,}' if isinstance(value, int) else value}")
    print(f"\n{'MiB':<16}" + "".join(f"{place if place == RAM else f'VRAM {place}':>14}" for place in memory))
    for row in memory[RAM]:
        if any(sizes[row] for sizes in memory.values()):
            print(f"{row:<16}" + "".join(f"{sizes[row] / MIB:>14,.1f}" for sizes in memory.values()))
    return 0


def list_devices() -> int:
    """In llama-server's format, which launchers parse."""
    print("Available devices:")
    for device in (devices := offload_devices()):
        print(f"  {device.name}: {device.description} ({device.total // MIB} MiB, {device.free // MIB} MiB free)")
    if not devices:
        print("  (none)")
    return 0


def _report(settings: Settings) -> dict[str, Any]:
    if not can_measure():
        raise StartupError("inspect needs slotwise's kernel library to measure memory")
    local = locate(model_source(settings))
    projector = projector_path(settings, local)
    free = free_by_place()
    settings = fitted(settings, local.path, projector)
    try:
        with Estimator(local.path, settings, projector, draft_path(settings)) as estimator:
            estimate, model = estimator(settings), estimator.model
            purpose = purpose_of(model, settings)
            warn_of_unmet(settings, model, context_options(settings, purpose))
    except EngineError as error:
        raise local.refusal(error) from None
    return {
        "file": str(local.path),
        "name": model.metadata.get("general.name", ""),
        "architecture": model.architecture,
        "serves": _service(purpose),
        "parameters": model.parameters,
        "weight_type": model.weight_type,
        "layers": model.layers,
        "attention": _attention(model),
        "vocabulary": model.vocabulary.size,
        "chat_template": "in the file" if "tokenizer.chat_template" in model.metadata else "none in the file",
        "projector": str(projector or ""),
        "trained_length": model.trained_length,
        "window": estimate.limits.window,
        "pool": estimate.limits.cells,
        "slots": estimate.limits.slots,
        "memory": {
            place: asdict(use) | {"total": use.total, "free": free.get(place, 0)}
            for place, use in estimate.uses.items()
        },
    }


def _service(purpose: Purpose) -> str:
    if purpose.decision_type:
        return f"decisions ({purpose.decision_type})"
    if purpose.generates:
        return "text and embeddings" if purpose.embeds else "text"
    return "embeddings or reranking"


def _attention(model: Model) -> str:
    if model.recurrent:
        return "recurrent or hybrid"
    if model.sliding_window:
        return f"sliding window of {model.sliding_window}"
    return "causal" if model.causal else "both ways"
