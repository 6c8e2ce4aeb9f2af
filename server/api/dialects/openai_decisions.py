"""/v1/decisions, as the openai package speaks it."""

from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import Field, StrictBool, StrictStr

from slotwise.server.api.common.images import load_images
from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.routing import Body, Context, Json, Loaded, json_reply, new_router
from slotwise.server.decisions.questions import Answer, Query, Question, bad_question, check_image_count
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.decide.wording import as_text
from slotwise.slots.client import scope_of

router = new_router("Decisions")
DIALECT = Dialect([router])

_MAX_QUESTIONS = 400
_FIELDS = {"choice": "choices", "score": "levels"}  # what this dialect calls the criteria


class Part(Body):
    type: Literal["input_text", "output_text", "refusal", "input_json", "input_image"]
    text: str | None = None
    refusal: str | None = None
    data: dict[str, Any] | list[Any] | None = None
    image_url: str | None = None

    def as_text(self, urls: list[str]) -> str:
        """An image is added to `urls`, and its number stands for it."""
        field = {"refusal": "refusal", "input_json": "data", "input_image": "image_url"}.get(self.type, "text")
        if (value := getattr(self, field)) is None:
            raise RequestError(f"a part of type {self.type} needs {field}")
        if self.type != "input_image":
            return value if isinstance(value, str) else as_text(value)
        urls.append(value)
        return f"[image {len(urls)}]"


Content = str | list[Part]


def _text_of(content: Content, urls: list[str]) -> str:
    return content if isinstance(content, str) else "\n".join(part.as_text(urls) for part in content)


class Item(Body):
    type: Literal["message", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"] = (
        "message"
    )
    role: Literal["user", "developer", "system", "assistant"] | None = None
    content: Content | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: Content | None = None

    def as_json(self, index: int, urls: list[str]) -> Json:
        needed = {
            "message": ("role", "content"),
            "function_call": ("call_id", "name", "arguments"),
            "custom_tool_call": ("call_id", "name", "input"),
        }.get(self.type, ("call_id", "output"))
        if missing := [field for field in needed if getattr(self, field) is None]:
            raise RequestError(f"input.{index}.{missing[0]}: Field required")
        fields = {field: _text_of(getattr(self, field), urls) for field in needed}
        return fields if self.type == "message" else {"type": self.type, **fields}


class Choice(Body):
    value: StrictStr | StrictBool
    description: str | None = None


class Level(Body):
    label: str
    description: str = ""


class QuestionBody(Body):
    type: Literal["predicate", "choice", "score"]
    instructions: Content
    name: str | None = None
    choices: list[Choice] = []
    levels: list[Level] = []

    def keys(self) -> list[str]:
        """A key for each choice. The boolean true is "true", unless a string has taken that."""
        taken = {choice.value for choice in self.choices}
        keys = []
        for choice in self.choices:
            key = choice.value if isinstance(choice.value, str) else as_text(choice.value)
            while isinstance(choice.value, bool) and key in taken:
                key += " (boolean)"
            keys.append(key)
        return keys

    def as_question(self, id: str, urls: list[str]) -> Question:
        instructions = _text_of(self.instructions, urls)
        if self.type == "predicate":
            return Question(id, "noul", instructions)
        if not (self.choices if self.type == "choice" else self.levels):
            raise bad_question(id, _FIELDS[self.type], "must not be empty")
        if self.type == "score":
            levels = [": ".join(filter(None, (level.label, level.description))) for level in self.levels]
            return Question(id, "score", instructions, levels)
        criteria = {key: choice.description for key, choice in zip(self.keys(), self.choices, strict=True)}
        if len(criteria) < len(self.choices):
            raise bad_question(id, "choices", "each value must be unique")
        return Question(id, "choice", instructions, criteria)

    def answered(self, answer: Answer) -> Json:
        found = answer.probabilities
        fields: Json
        if self.type == "predicate":
            fields = {"probability": found["true"]}
        elif self.type == "choice":
            values = {key: choice.value for key, choice in zip(self.keys(), self.choices, strict=True)}
            listed = [{"value": value, "probability": found[key]} for key, value in values.items()]
            fields = {"choice": values[answer.likeliest], "probabilities": listed, "confidence": answer.confidence}
        else:
            listed = [
                {"value": index, "label": level.label, "probability": found[str(index)]}
                for index, level in enumerate(self.levels)
            ]
            fields = {"score": answer.score, "probabilities": listed, "confidence": answer.confidence}
        return {"type": self.type, "name": self.name, **fields, **answer.remarks}


class DecisionBody(Body):
    input: str | Annotated[list[Item], Field(min_length=1)]
    questions: list[QuestionBody] = Field(min_length=1, max_length=_MAX_QUESTIONS)
    prompt_cache_key: str = Field("", description="Requests share cached work only if their keys are equal")

    def as_query(self) -> tuple[Any, list[Question], list[str]]:
        """The state, the questions with their places as ids, and the URLs of the images."""
        urls: list[str] = []
        state: Any = self.input
        if not isinstance(state, str):
            state = [item.as_json(index, urls) for index, item in enumerate(state)]
            if len(state) == 1 and state[0].get("role") == "user":
                state = state[0]["content"]
        questions = [question.as_question(str(index), urls) for index, question in enumerate(self.questions)]
        check_image_count(len(urls))
        return state, questions, urls


async def read_query(body: DecisionBody, runtime: Runtime, owner: str) -> Query:
    state, questions, urls = await runtime.prepare(body.as_query)
    images = tuple(await load_images(runtime, urls)) if urls else ()
    names = {str(index): question.name or "" for index, question in enumerate(body.questions)}
    return Query(state, questions, images, scope_of(owner, body.prompt_cache_key), names=names)


@router.post("/v1/decisions")
async def create_decision(body: DecisionBody, runtime: Loaded, context: Context) -> Response:
    query = await read_query(body, runtime, context.owner)
    try:
        verdict = await runtime.service(Decisions).decide(query)
    except RequestError as error:
        raise _in_our_terms(error, list(query.questions)) from None
    context.usages = verdict.usages
    answers = [question.answered(verdict.answers[str(index)]) for index, question in enumerate(body.questions)]
    usage = {
        "input_tokens": verdict.input_tokens,
        "input_tokens_details": {"cached_tokens": verdict.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": verdict.input_tokens,
    }
    return json_reply({"model": runtime.name, "answers": answers, "usage": usage})


def _in_our_terms(error: RequestError, questions: list[Question]) -> RequestError:
    for question in questions:
        if error.details.get("param") == f"questions.{question.id}.criteria" and question.kind in _FIELDS:
            return bad_question(question.id, _FIELDS[question.kind], str(error).partition(": ")[2])
    return error
