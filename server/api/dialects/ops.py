"""What launchers, gateways and monitors ask: health, the model list and metrics."""

from datetime import UTC, datetime

import psutil
from fastapi import Request, Response

from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.routing import Json, Loaded, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.loading.purpose import Purpose
from slotwise.server.runtime import Runtime

router = new_router("Operations")
DIALECT = Dialect([router])


@router.get("/health")
@router.get("/v1/health", include_in_schema=False)
async def health(_: Loaded) -> Response:
    """200 once the model is loaded, and 503 until then."""
    return json_reply({"status": "ok"})


@router.get("/v1/models")
@router.get("/models", include_in_schema=False)
async def models(runtime: Loaded) -> Response:
    """One body for OpenAI clients (`data`) and for those that read `models`."""
    listing = {
        "name": runtime.name,
        "model": runtime.name,
        "type": "model",
        "description": f"{runtime.model.architecture}, {runtime.model.weight_type}",
        "release_date": datetime.fromtimestamp(runtime.loaded_at, UTC).date().isoformat(),
        "capabilities": ["completion", *(["multimodal"] if runtime.projector else [])],
        "modified_at": "",
        "size": "",
        "digest": "",
        "tags": runtime.settings.tags,
        "parameters": "",
        "details": {
            "parent_model": "",
            "format": "gguf",
            "family": runtime.model.architecture,
            "families": [runtime.model.architecture],
            "parameter_size": "",
            "quantization_level": runtime.model.weight_type,
        },
    }
    return json_reply({"object": "list", "data": [_model(runtime)], "models": [listing]})


@router.get("/v1/models/{name:path}")
async def model(name: str, runtime: Loaded) -> Response:
    if name not in (runtime.name, *runtime.settings.aliases):
        raise RequestError(f"there is no model {name!r}; this server has {runtime.name!r}", 404, "not_found_error")
    return json_reply(_model(runtime))


def _outputs(purpose: Purpose) -> list[str]:
    if not purpose.decision_type:
        return ["text"]
    return ["text", "decisions"] if purpose.generates else ["decisions"]


def _model(runtime: Runtime) -> Json:
    model = runtime.model
    return {
        "id": runtime.name,
        "aliases": runtime.settings.aliases or [runtime.name],
        "tags": runtime.settings.tags,
        "object": "model",
        "created": runtime.loaded_at,
        "owned_by": "llamacpp",  # clients choose their llama-server behaviour by this
        "architecture": {
            "input_modalities": ["text", *(["image"] if runtime.projector else [])],
            "output_modalities": _outputs(runtime.purpose),
        },
        "meta": {
            "vocab_type": runtime.vocabulary.kind,
            "n_vocab": runtime.vocabulary.size,
            "n_ctx": runtime.limits.window,
            "n_ctx_train": model.trained_length,
            "n_embd": model.width,
            "n_params": model.parameters,
            "size": model.size,
            "ftype": model.weight_type,
        },
    }


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """Prometheus metrics, when the server was started with --metrics."""
    if not request.app.state.settings.metrics:
        raise RequestError("metrics are off: start the server with --metrics", 501, "not_supported_error")
    text = request.app.state.metrics.render()
    started = {"process-start-time-unix": str(int(psutil.Process().create_time()))}
    return Response(text, headers=started, media_type="text/plain; version=0.0.4; charset=utf-8")
