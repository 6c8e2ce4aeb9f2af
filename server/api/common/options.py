"""The request fields that llama-server accepts on every route that generates."""

import math
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictInt, create_model, model_validator

from slotwise.server.api.http.routing import Body, Json
from slotwise.server.errors import RequestError
from slotwise.server.tasks.generate import MAX_CHOICES, Options
from slotwise.server.tasks.sampling import MAX_BIASES
from slotwise.slots.request import Progress, Usage
from slotwise.slots.sampling import INT32_MAX, Sampling

MAX_STOPS = 256
MAX_TOP_LOGPROBS = 1000

_FEW_ENOUGH = Field(max_length=MAX_BIASES)
TokenLimit = Annotated[int, Field(ge=-1)]
TopCount = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
StopString = Annotated[str, Field(max_length=1024)]
Stops = StopString | Annotated[list[StopString], Field(max_length=MAX_STOPS)]
Bias = Annotated[float, Field(strict=True)] | Literal[False]
Biases = Annotated[dict[str, Bias], _FEW_ENOUGH] | Annotated[list[tuple[StrictInt | str, Bias]], _FEW_ENOUGH]
Prompts = str | Annotated[list[StrictInt | str | list[StrictInt | str]], Field(min_length=1)]

_JSON_TYPES = {"samplers": list[str] | str, "dry_sequence_breakers": list[str]}
_SAMPLER_FIELDS: dict[str, Any] = {
    field.name: (_JSON_TYPES.get(field.name, field.type), Field(None, description=f"Default: {field.default!r}"))
    for field in fields(Sampling)
    if field.name != "logit_bias"
}
if TYPE_CHECKING:
    _SamplerFields = Body
else:
    _SamplerFields = create_model("SamplerFields", __base__=Body, **_SAMPLER_FIELDS)

# Each would change the reply, so passing over it would be a lie. The value is what means "off".
_UNSUPPORTED: Json = {
    "grammar_lazy": False,
    "grammar_triggers": [],
    "preserved_tokens": [],
    "reasoning_control": False,
    "tools": [],
    "functions": [],
    "best_of": 1,
    "suffix": "",
    "audio": None,
}


class AdapterScale(Body):
    id: int
    scale: float = Field(0.0, ge=-1e6, le=1e6)


class _NamedSchema(Body):
    value: Json = Field(default={}, alias="schema")


class ResponseFormat(_NamedSchema):
    """The schema is inside `json_schema` in OpenAI's chat, and beside `type` everywhere else."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None

    def as_schema(self) -> Json | None:
        if self.type == "text":
            return None
        holder = self.json_schema or self
        if self.type == "json_schema" and "value" not in holder.model_fields_set:
            raise RequestError("a format of type json_schema needs a schema", field="json_schema")
        return holder.value or ({"type": "object"} if self.type == "json_object" else {})


class GenerationBody(_SamplerFields):
    model: str = Field("", description="Any name: there is one model")
    stream: StrictBool = False
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_predict: TokenLimit | None = None
    n: int = Field(1, ge=1)
    n_cmpl: int | None = Field(None, ge=1)
    stop: Stops = ""
    logit_bias: Biases | None = None
    n_probs: TopCount = 0
    post_sampling_probs: bool = False
    cache_prompt: bool | None = None
    n_keep: TokenLimit | None = None
    n_discard: int = Field(0, ge=0, le=INT32_MAX)
    timings_per_token: bool = False
    return_progress: bool = False
    sse_ping_interval: int | None = Field(None, ge=-1, le=INT32_MAX, description="Seconds; -1 is never")
    n_indent: int = Field(0, ge=0)
    t_max_predict_ms: int = Field(-1, ge=-1, le=INT32_MAX)
    lora: list[AdapterScale] | None = None
    id_slot: int = Field(-1, ge=-1)
    n_cache_reuse: int | None = Field(None, ge=0)
    priority: int = Field(0, ge=-1000, le=1000, description="Lower goes first")
    cache_salt: str = Field("", description="Cached prefixes are shared only under the same salt")
    response_format: ResponseFormat = ResponseFormat()
    json_schema: Json | None = None
    grammar: str = Field("", description="GBNF")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, data: Any) -> Any:
        for name, off in _UNSUPPORTED.items() if isinstance(data, dict) else ():
            if data.get(name) not in (None, off) and name not in cls.model_fields:
                raise ValueError(f"{name} is not supported")
        return data

    def options(self, owner: str, logprobs: int | None = None) -> Options:
        limits = (self.n_predict, self.max_completion_tokens, self.max_tokens)
        return Options(
            max_tokens=next((limit for limit in limits if limit is not None), None),
            n=self.n_cmpl or self.n,
            stop=[stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop],
            sampling={name: getattr(self, name) for name in self.model_fields_set if name in _SAMPLER_FIELDS},
            logit_bias=self._biases(),
            logprobs=self.n_probs or logprobs,
            post_sampling_probs=self.post_sampling_probs,
            cache_prompt=self.cache_prompt,
            n_keep=self.n_keep,
            n_discard=self.n_discard,
            n_indent=self.n_indent,
            t_max_predict_ms=self.t_max_predict_ms,
            return_progress=self.return_progress and self.stream,
            lora=None if self.lora is None else [(adapter.id, adapter.scale) for adapter in self.lora],
            id_slot=self.id_slot,
            cache_reuse=self.n_cache_reuse,
            priority=self.priority,
            owner=owner,
            cache_salt=self.cache_salt,
            schema=self._schema(),
            grammar=self.grammar,
        )

    def _formats(self) -> list[ResponseFormat]:
        return [self.response_format]

    def _schema(self) -> Json | None:
        given = [self.json_schema, *(format.as_schema() for format in self._formats())]
        schemas = [schema for schema in given if schema is not None]
        if self.json_schema is not None and self.response_format.type == "json_object":
            schemas = [schema for schema in schemas if schema != {"type": "object"}] or schemas
        if any(schema != schemas[0] for schema in schemas):
            raise RequestError("json_schema and the response format give different schemas")
        return schemas[0] if schemas else None

    def _biases(self) -> list[tuple[int | str, float]] | None:
        pairs = self.logit_bias
        if isinstance(pairs, dict):
            pairs = [(_id_or_text(key), bias) for key, bias in pairs.items()]
        return None if pairs is None else [(key, -math.inf if bias is False else bias) for key, bias in pairs]


def few_prompts(value: Any) -> Any:
    """Runs before validation, which would hold the event loop for a second over a body full of tiny lists."""
    if isinstance(value, list) and (count := sum(isinstance(item, list | dict) for item in value)) > MAX_CHOICES:
        raise ValueError(f"holds {count:,} prompts, and the limit is {MAX_CHOICES:,}")
    return value


def split_prompts(value: Prompts) -> list[list[str | int]]:
    """A list with a token id in it is one prompt in parts. Any other list holds several prompts."""
    if isinstance(value, str):
        return [[value]]
    parts = [item for item in value if not isinstance(item, list)]
    if not any(isinstance(part, int) for part in parts):
        return [item if isinstance(item, list) else [item] for item in value]
    if len(parts) < len(value):
        raise RequestError("prompt: a list cannot hold both token ids and lists")
    return [parts]


def _id_or_text(key: str) -> int | str:
    try:
        return int(key)
    except ValueError:
        return key


def timings(usage: Usage) -> Json:
    """llama-server's `timings`, and the reason for a cache miss."""
    computed = usage.prompt_tokens - usage.cached_tokens
    # The first token comes out of the prompt's last step.
    steps = max(usage.generated_tokens - 1, 0)
    return {
        "cache_n": usage.cached_tokens,
        **(usage.cache_miss.as_json() if usage.cache_miss else {}),
        **_rates("prompt", computed, computed, usage.prompt_seconds),
        **_rates("predicted", usage.generated_tokens, steps, usage.generation_seconds),
        **(
            {"draft_n": usage.drafted_tokens, "draft_n_accepted": usage.accepted_drafts} if usage.drafted_tokens else {}
        ),
    }


def prompt_progress(progress: Progress) -> Json:
    """llama-server's `prompt_progress`."""
    usage = progress.usage
    return {
        "total": usage.prompt_tokens,
        "cache": usage.cached_tokens,
        "processed": progress.done,
        "time_ms": round(1000 * usage.prompt_seconds),
    }


def _rates(name: str, count: int, timed: int, seconds: float) -> Json:
    return {
        f"{name}_n": count,
        f"{name}_ms": 1000 * seconds,
        f"{name}_per_token_ms": 1000 * seconds / timed if timed else 0.0,
        f"{name}_per_second": timed / seconds if seconds else 0.0,
    }
