"""Settings to a model, its template and a scheduler: the only wiring."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jinja2 import TemplateSyntaxError

from slotwise.server.errors import StartupError
from slotwise.server.flags.parse import sampling_choices
from slotwise.server.flags.table import Settings
from slotwise.server.machine import usable_cores
from slotwise.server.models.locate import ModelSource, locate
from slotwise.server.prompt.template import CHATML, ChatTemplate
from slotwise.server.prompt.tokenizer import PromptTokenizer
from slotwise.slots.llama.backend import LlamaBackend
from slotwise.slots.llama.context import ContextOptions
from slotwise.slots.llama.model import Model, ModelOptions
from slotwise.slots.llama.native import EngineError, has_gpu
from slotwise.slots.sampling import Sampling
from slotwise.slots.scheduler import Scheduler

log = logging.getLogger("slotwise")
T = TypeVar("T")

_DEFAULT_SLOTS = 4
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
        )
        local = locate(source)
        self.name = settings.aliases[0] if settings.aliases else local.name
        try:
            self.model = Model(local.path, ModelOptions(settings.gpu_layers))
            self.backend = LlamaBackend(self.model, _context_options(settings))
        except EngineError as error:
            raise StartupError(f"cannot load {local.path}: {error}") from None
        self.vocabulary = self.model.vocabulary
        self.limits = self.backend.limits
        self.template = _chat_template(self.model)
        self.sampling = _default_sampling(settings, self.model)
        if settings.gpu_layers not in (-1, 0) and not has_gpu():
            log.warning("-ngl has no effect: this engine was built without GPU support, or found no GPU")
        if settings.warmup:
            self.backend.warm_up()
        self.scheduler = Scheduler(self.backend)
        self.loaded_at = int(time.time())
        self._preparing = ThreadPoolExecutor(_PREPARING_THREADS, "prepare")

    async def prepare(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run templates, tokenising and the like away from the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._preparing, work, *arguments)

    def close(self) -> None:
        """Free the model. The scheduler must have stopped."""
        self._preparing.shutdown(cancel_futures=True)
        self.backend.close()
        self.model.close()


def _context_options(settings: Settings) -> ContextOptions:
    threads, batch_threads = settings.threads, settings.threads_batch or settings.threads
    return ContextOptions(
        size=settings.ctx_size,
        slots=settings.parallel if settings.parallel > 0 else _DEFAULT_SLOTS,
        shared_window=settings.parallel < 0 or bool(settings.kv_unified),
        batch=settings.batch_size,
        micro_batch=settings.ubatch_size,
        threads=threads if threads > 0 else usable_cores(),
        batch_threads=batch_threads if batch_threads > 0 else usable_cores(),
        flash_attention=settings.flash_attn,
        key_type=settings.cache_type_k,
        value_type=settings.cache_type_v,
    )


def _chat_template(model: Model) -> ChatTemplate:
    source = model.metadata.get("tokenizer.chat_template")
    if not source:
        log.warning("the model has no chat template, so chat uses ChatML")
    try:
        return ChatTemplate(source or CHATML, PromptTokenizer(model.vocabulary, source or CHATML))
    except TemplateSyntaxError as error:
        raise StartupError(f"the chat template has an error on line {error.lineno}: {error.message}") from None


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
