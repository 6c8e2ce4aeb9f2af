"""Settings to a model, its template and a scheduler: the only wiring."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from slotwise.server.conversation import Conversation
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import sampling_choices
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import (
    context_options,
    loading_options,
    model_source,
    warn_of_unmet,
)
from slotwise.server.loading.fit.estimate import Estimate
from slotwise.server.loading.fit.shrink import fitted
from slotwise.server.loading.progress import DRAFT, PROJECTOR, TEXT, Listener, LoadProgress
from slotwise.server.loading.projector import load_projector, projector_path
from slotwise.server.loading.purpose import purpose_of
from slotwise.server.loading.scheduling import (
    cell_fingerprint,
    load_draft_model,
    open_store,
    policy_of,
    wants_draft_model,
    weights_digest,
)
from slotwise.server.models.fingerprint import file_fingerprint
from slotwise.server.models.locate import locate
from slotwise.server.preparing import Preparers
from slotwise.server.templates.loading import load_template
from slotwise.server.templates.system_prompt import read_system_prompt, with_system_prompt
from slotwise.slots.llama.binding.native import EngineError, take_warnings
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.backend import LlamaBackend
from slotwise.slots.request import PUBLIC, Request, Score
from slotwise.slots.sampling import Sampling
from slotwise.slots.scheduler import Scheduler
from slotwise.slots.tokens import TokenCache
from slotwise.slots.warmup import warm_up

log = logging.getLogger("slotwise")
T = TypeVar("T")

_RECOMMENDATIONS = {  # general.sampling.<key> in a GGUF file
    "temp": "temperature",
    "penalty_last_n": "repeat_last_n",
    "penalty_repeat": "repeat_penalty",
    "sequence": "samplers",
}


class Runtime:
    """Creating one loads the model, which blocks. Requests are served inside `running()`."""

    def __init__(self, settings: Settings, on_progress: Listener | None = None) -> None:
        with contextlib.ExitStack() as opened:  # if loading fails, this frees what it had loaded
            self._load(settings, opened, on_progress)
            self._opened = opened.pop_all()

    def _load(self, settings: Settings, opened: contextlib.ExitStack, on_progress: Listener | None) -> None:
        opened.callback(take_warnings)  # or a later load in this process would show them
        local = locate(model_source(settings))
        projector = projector_path(settings, local)
        self.settings = settings = fitted(settings, local.path, projector)
        self.name = settings.aliases[0] if settings.aliases else local.name
        progress = LoadProgress(on_progress, projector is not None, wants_draft_model(settings))
        try:
            loading = replace(loading_options(settings, local.path), on_progress=partial(progress.report, TEXT))
            self.model = Model(local.path, loading)
            opened.callback(self.model.close)
            self.purpose = purpose_of(self.model, settings)
            options = context_options(settings, self.purpose)
            progress.report(PROJECTOR, 0)
            self.projector = load_projector(settings, local, self.model, options.batch_threads)
            if self.projector:
                opened.callback(self.projector.close)
            progress.report(PROJECTOR, 1)
            progress.report(DRAFT, 0)
            draft = load_draft_model(settings, self.model, options) if self.purpose.generates else None
            if draft:
                opened.callback(draft.close)
            progress.report(DRAFT, 1)
            self.backend = LlamaBackend(self.model, options, self.projector, draft)
            opened.callback(self.backend.close)
        except EngineError as error:
            raise local.refusal(error) from None
        self.fingerprint = file_fingerprint(local.path)
        self.cell_fingerprint = cell_fingerprint(settings, options, self.fingerprint, projector)
        self.weights_digest = weights_digest(settings, local.path, projector)
        self.vocabulary = self.model.vocabulary
        self.limits = self.backend.limits
        self.memory = Estimate(self.backend.memory_use(), self.limits, self.model.layers + 1)  # as it was at the start
        self.template = load_template(settings, self.model, self.purpose.generates)
        self.sampling = _default_sampling(settings, self.model)
        warn_of_unmet(settings, self.model, options)
        self.system_prompt = read_system_prompt(settings)
        self.scheduler = Scheduler(
            self.backend,
            policy_of(settings, self.limits, draft is not None, self.backend.head is not None),
            open_store(
                settings, self.limits, self.cell_fingerprint, bool(self.purpose.decision_type), self.weights_digest
            ),
            warm_up(self.backend, self.purpose.generates, options.embeddings) if settings.warmup else None,
        )
        for line in take_warnings():  # only now, so that a failed start says nothing but its cause
            log.warning("llama.cpp: %s", line)
        self.scheduler.adapters = tuple(scale for _, scale in settings.adapters)
        self._services: dict[Any, Any] = {}
        self.loaded_at = int(time.time())
        self._preparing = Preparers()
        opened.callback(self._preparing.close)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["asyncio.Task[None]"]:
        """Run the scheduler, and give its task. On leaving, save the cache and free the model."""
        loop = asyncio.create_task(self.scheduler.run())
        try:
            if self.system_prompt and self.purpose.generates:
                await self._pin_system_prompt()
            yield loop
        finally:
            reason = "the model was unloaded" if self.settings.behind_router else "the server is shutting down"
            saving = asyncio.create_task(self.scheduler.drain(reason))
            await asyncio.wait([loop, saving], return_when=asyncio.FIRST_COMPLETED)
            saving.cancel()
            loop.cancel()
            with contextlib.closing(self), contextlib.suppress(asyncio.CancelledError):
                await loop  # raises whatever stopped it

    async def _pin_system_prompt(self) -> None:
        opening = self.template.preamble(with_system_prompt(Conversation([]), self.system_prompt))
        # The last token may merge with whatever a user writes next.
        tokens = TokenCache(self.template.tokenizer.tokenize(opening)[:-1])
        if len(tokens) >= self.limits.window:
            raise StartupError(f"the system prompt has {len(tokens)} tokens, and the window is {self.limits.window}")
        await self.scheduler.finish(Request(tokens, Score(), scope=PUBLIC))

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
        with self.scheduler.expecting():
            return await self._preparing.run(work, *arguments)

    def close(self) -> None:
        """Free the model. The scheduler must have stopped."""
        self._opened.close()


@contextlib.asynccontextmanager
async def open_runtime(settings: Settings) -> AsyncIterator[Runtime]:
    """A loaded model with its scheduler running."""
    runtime = Runtime(settings)
    async with runtime.running():
        yield runtime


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
