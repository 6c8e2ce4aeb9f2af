"""Which projector to load, if any, and how."""

from pathlib import Path

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.models.gguf_file import check_projector
from slotwise.server.models.locate import LocalModel
from slotwise.slots.llama.binding.native import EngineError
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.vision import Projector, ProjectorOptions


def projector_path(settings: Settings, local: LocalModel) -> Path | None:
    if not settings.mmproj_auto:
        return None
    return check_projector(Path(settings.mmproj).expanduser()) if settings.mmproj else local.projector


def load_projector(settings: Settings, local: LocalModel, model: Model, threads: int) -> Projector | None:
    if settings.media_path and not Path(settings.media_path).expanduser().is_dir():
        raise StartupError(f"--media-path {settings.media_path}: there is no such folder")
    if 0 < settings.image_max_tokens < settings.image_min_tokens:
        raise StartupError("--image-max-tokens is below --image-min-tokens")
    if not (path := projector_path(settings, local)):
        return None
    sizes = settings.image_min_tokens, settings.image_max_tokens
    longest_pass = min(settings.ubatch_size, settings.batch_size) if model.causal else 0
    options = ProjectorOptions(threads, settings.mmproj_offload, settings.flash_attn, *sizes, longest_pass)
    try:
        return Projector(path, model, options)
    except EngineError as error:
        raise StartupError(f"cannot load the projector {path}: {error}; --no-mmproj serves text alone") from None
