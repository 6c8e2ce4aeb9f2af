"""/props and /lora-adapters"""

from importlib.metadata import version
from typing import Annotated

from fastapi import Response
from pydantic import FailFast

from slotwise.server.api.common.options import AdapterScale
from slotwise.server.api.common.summary import sampler_settings
from slotwise.server.api.dialects.native.completion import MEDIA_MARKER
from slotwise.server.api.http.routing import Loaded, Owner, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.loading.fit.estimate import size_as_json
from slotwise.server.tasks.decide.service import Decisions

router = new_router("llama-server")

BUILD = f"slotwise {version('slotwise')}, llama-cpp-python {version('llama-cpp-python')}"


@router.get("/props")
async def props(runtime: Loaded, owner: Owner = "") -> Response:
    """The model, its memory, the defaults, the measured cost of a step, and what has been taught."""
    settings, vocabulary, decisions = runtime.settings, runtime.vocabulary, runtime.service(Decisions)
    defaults = sampler_settings(runtime, runtime.sampling, settings.n_predict)
    return json_reply(
        {
            "default_generation_settings": {"params": defaults, "n_ctx": runtime.limits.window},
            "total_slots": runtime.limits.slots,
            "model_alias": runtime.name,
            "model_ftype": runtime.model.weight_type,
            "model_path": str(runtime.model.path),
            "model_fingerprint": runtime.fingerprint,
            "decision_method": settings.decision_method,
            "modalities": {"vision": runtime.projector is not None, "video": False, "audio": False},
            "media_marker": MEDIA_MARKER,
            "endpoint_slots": settings.slots,
            "endpoint_props": settings.props,
            "endpoint_metrics": settings.metrics,
            "ui": settings.ui,
            "ui_settings": {},
            "chat_template": runtime.template.source,
            "chat_template_caps": runtime.template.capabilities,
            "bos_token": vocabulary.text(vocabulary.bos),
            "eos_token": vocabulary.text(vocabulary.eos),
            "build_info": BUILD,
            "is_sleeping": False,
            "cors_proxy_enabled": False,
            "kernels": {"name": runtime.model.kernels.name, "packed_bytes": runtime.backend.packed_bytes},
            "memory": size_as_json(runtime.memory),
            "cost_curve": runtime.scheduler.curve.describe(),
            "calibrations": [lesson.as_json() for lesson in decisions.calibrations.values()],
            "lessons": await decisions.teacher.lessons(owner),
        }
    )


@router.post("/props")
async def set_props(runtime: Loaded, changes: dict[str, object] | None = None) -> Response:
    """As in llama-server there is nothing to change, so only an empty request succeeds."""
    if not runtime.settings.props:
        raise RequestError("changing properties is off: start the server with --props", 501, "not_supported_error")
    if changes:
        raise RequestError(f"{next(iter(changes))!r} cannot be changed while the server runs")
    return json_reply({"success": True})


@router.get("/lora-adapters")
async def adapters(runtime: Loaded) -> Response:
    loaded = zip(runtime.settings.adapters, runtime.scheduler.adapters, strict=True)
    return json_reply(
        [
            {"id": id, "path": str(path), "scale": scale, "task_name": "", "prompt_prefix": ""}
            for id, ((path, _), scale) in enumerate(loaded)
        ]
    )


@router.post("/lora-adapters")
async def set_adapters(scales: Annotated[list[AdapterScale], FailFast()], runtime: Loaded) -> Response:
    """Sets the scales for later requests that name none. An adapter that is left out is turned off."""
    runtime.scheduler.adapters = runtime.adapter_scales([(adapter.id, adapter.scale) for adapter in scales])
    return json_reply({"success": True})
