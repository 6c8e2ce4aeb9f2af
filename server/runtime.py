"""Settings to a model, its template and a scheduler: the only wiring."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from slotwise.server.engine_options import context_options, model_options
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import sampling_choices
from slotwise.server.flags.table import Settings
from slotwise.server.models.locate import ModelSource, locate
from slotwise.server.prompt.loading import load_template
from slotwise.server.purpose import purpose_of
from slotwise.slots.llama.backend import LlamaBackend
from slotwise.slots.llama.model import Model
from slotwise.slots.llama.native import EngineError, has_gpu
from slotwise.server.projector import load_projector
from slotwise.server.fingerprint import file_fingerprint
from slotwise.slots.sampling import Sampling
from slotwise.slots.scheduler import Scheduler

log = logging.getLogger("slotwise")
T = TypeVar("T")

_PREPARING_THREADS = 2
_RECOMMENDATIONS = {  # general.sampling.<key> in a GGUF file
    "temp": "temperature",
    "penalty_last_n": "repeat_last_n",
    "penalty_repeat": "repeat_penalty",
    "sequence": "samplers",
}


class Runtime:
    """Creating one loads the model, which blocks. Requests are served while `scheduler.run()` runs."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        source = ModelSource(
            settings.model,
            settings.hf_repo,
            settings.hf_file,
            settings.hf_token,
            settings.offline,
            settings.weight_type,
            projector=settings.mmproj_auto and not settings.mmproj,
        )
        local = locate(source)
        self.name = settings.aliases[0] if settings.aliases else local.name
        try:
            self.model = Model(local.path, model_options(settings))
            self.purpose = purpose_of(self.model, settings)
            options = context_options(settings, self.purpose)
            self.projector = load_projector(settings, local, self.model, options.batch_threads)
            self.backend = LlamaBackend(self.model, options, self.projector)
        except EngineError as error:
            raise StartupError(f"cannot load {local.path}: {error}") from None
        self.fingerprint = file_fingerprint(local.path)
        self.vocabulary = self.model.vocabulary
        self.limits = self.backend.limits
        self.template = load_template(settings, self.model, self.purpose.generates)
        self.sampling = _default_sampling(settings, self.model)
        if settings.gpu_layers not in (-1, 0) and not has_gpu():
            log.warning("-ngl has no effect: this engine was built without GPU support, or found no GPU")
        if settings.warmup:
            self.backend.warm_up()
        self.scheduler = Scheduler(self.backend, tuple(scale for _, scale in settings.adapters))
        self._services: dict[Any, Any] = {}
        self.loaded_at = int(time.time())
        self._preparing = ThreadPoolExecutor(_PREPARING_THREADS, "prepare")

    def service(self, kind: Callable[["Runtime"], T]) -> T:
        """The one `kind(runtime)` of this runtime: a place for a task's caches."""
        if kind not in self._services:
            self._services[kind] = kind(self)
        service: T = self._services[kind]
        return service

    def adapter_scales(self, chosen: Sequence[tuple[int, float]]) -> tuple[float, ...]:
        scales = [0.0] * len(self.model.adapters)
        for id, scale in chosen:
            if not 0 <= id < len(scales):
                raise RequestError(f"lora: there is no adapter {id}; {len(scales)} are loaded")
            scales[id] = scale
        return tuple(scales)

    async def prepare(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run templates, tokenising and the like away from the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._preparing, work, *arguments)

    def close(self) -> None:
        """Free the model. The scheduler must have stopped."""
        self._preparing.shutdown(cancel_futures=True)
        self.backend.close()
        if self.projector:
            self.projector.close()
        self.model.close()


@contextlib.asynccontextmanager
async def open_runtime(settings: Settings) -> AsyncIterator[Runtime]:
    """A loaded model with its scheduler running."""
    runtime = Runtime(settings)
    scheduler = asyncio.create_task(runtime.scheduler.run())
    try:
        yield runtime
    finally:
        scheduler.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await scheduler
        runtime.close()


def _default_sampling(settings: Settings, model: Model) -> Sampling:
    """The built-in defaults, then the model's recommendations, then the flags."""
    sampling = Sampling()
    for key, text in model.metadata.items():
        if key.startswith("general.sampling."):
            name = key.removeprefix("general.sampling.")
            name = _RECOMMENDATIONS.get(name, name)
            with contextlib.suppress(AttributeError, TypeError, ValueError):  # only advice
                value = text.split(";") if name == "samplers" else type(getattr(sampling, name))(text)
                sampling = sampling.updated({name: value})
    for token, _ in settings.logit_bias or ():
        if token >= model.vocabulary.size:
            raise StartupError(f"--logit-bias: token {token} is not in the vocabulary of {model.vocabulary.size}")
    return sampling.updated(sampling_choices(settings))
