"""The fields that Ollama's routes share: the model, `options` and `keep_alive`, and those that shape a reply."""

import logging
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, WithJsonSchema, field_validator

from slotwise.server.api.common.options import Stops
from slotwise.server.api.dialects.ollama.wire import SAMPLER_OPTIONS, keep_alive_seconds
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.options import Options

log = logging.getLogger("slotwise")

_MOST_OPTIONS = 1000
_MOST_LOGGED = 64  # names, since clients choose them
_FILL_WINDOW = -2  # as `num_predict`
_FLAGS = {
    "num_ctx": "-c",
    "num_batch": "-b",
    "num_gpu": "-ngl",
    "main_gpu": "--main-gpu",
    "num_thread": "-t",
    "numa": "--numa",
    "use_mmap": "--no-mmap",
    "use_mlock": "--mlock",
    "draft_num_predict": "--spec-draft-n-max",
    "template": "--chat-template",
    "keep_alive": "--sleep-idle-seconds",
}

KeepAlive = Annotated[float | None, BeforeValidator(keep_alive_seconds), WithJsonSchema({"type": ["number", "string"]})]


class Unmet:
    """One for each runtime. Clients send the same options with every request, so each is logged once."""

    def __init__(self, _: Runtime) -> None:
        self._logged: set[str] = set()

    def note(self, name: str) -> None:
        if (name := name[:40]) not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(name)
            why = f"cannot be set by a request: use {_FLAGS[name]}" if name in _FLAGS else "is not supported"
            log.warning("Ollama's option %r is passed over, as it %s", name, why)


class ModelOptions(Body):
    model_config = ConfigDict(extra="allow")

    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_last_n: int | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    stop: Stops = ""
    num_predict: int = -1
    num_keep: int | None = None
    num_ctx: int | None = Field(default=None, description="Cannot be changed: see -c")


class ModelBody(Body):
    model: str = Field("", max_length=1024, description="Any name: there is one model")
    options: ModelOptions = ModelOptions()
    keep_alive: KeepAlive = None

    @field_validator("options", mode="before")
    @classmethod
    def _few(cls, options: Any) -> Any:
        if isinstance(options, dict) and len(options) > _MOST_OPTIONS:
            raise ValueError(f"the limit is {_MOST_OPTIONS} options")
        return options

    def note_unmet(self, runtime: Runtime) -> None:
        unmet = runtime.service(Unmet)
        for name in self.options.model_extra or ():
            unmet.note(name)
        if self.options.num_ctx and self.options.num_ctx != runtime.limits.window:
            unmet.note("num_ctx")
        if self.keep_alive not in (None, math.inf) and not runtime.settings.behind_router:
            unmet.note("keep_alive")


class ReplyBody(ModelBody):
    stream: StrictBool = True
    format: Literal["", "json"] | Json = Field("", description="`json`, or a JSON schema")
    think: StrictBool | Literal["low", "medium", "high", "max"] | None = None
    truncate: bool = Field(True, description="Shorten a prompt that does not fit the window")
    shift: bool = Field(True, description="Go on past a full window, forgetting the oldest text")
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)

    def task_options(self, runtime: Runtime, owner: str) -> Options:
        given = self.options
        limit = given.num_predict if given.num_predict > 0 else runtime.settings.n_predict
        return Options(
            max_tokens=runtime.limits.window if limit < 0 else limit,  # or a shifting reply might never end
            stop=[stop for stop in ([given.stop] if isinstance(given.stop, str) else given.stop) if stop],
            sampling=given.model_dump(include=set(SAMPLER_OPTIONS), exclude_none=True),
            logprobs=self.top_logprobs if self.logprobs else None,
            truncate=self.truncate,
            context_shift=self.shift and given.num_predict != _FILL_WINDOW,
            n_keep=given.num_keep,
            owner=owner,
            schema=self.format if isinstance(self.format, dict) else {"type": "object"} if self.format else None,
        )
