"""/v1/lessons: teaches questions from labelled examples."""

from typing import Annotated, Any

import orjson
from fastapi import Depends, Response
from pydantic import Field, StrictBool, StrictInt

from slotwise.server.api.dialects.systemone.body import QuestionBody
from slotwise.server.api.http.routing import Body, FailFastModel, Json, Loaded, Owner, json_reply, new_router
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.lesson import MAX_EXAMPLES, Example
from slotwise.server.tasks.decide.service import Decisions
from slotwise.server.tasks.decide.teacher import Teacher

router = new_router("Decisions")


class ExampleBody(FailFastModel):
    state: Any = Field(description="Text or any JSON value")
    label: str | StrictBool | StrictInt = Field(description="An option's key, a level from 0, or true or false")


class LessonBody(Body):
    name: str = Field("", max_length=256, description="The question's id in requests, to notice a changed wording")
    question: QuestionBody
    examples: list[ExampleBody] = Field(min_length=1, max_length=MAX_EXAMPLES)
    fit: bool = Field(True, description="False if more examples follow: the lesson is then fitted when it is next used")


async def _teacher(runtime: Loaded) -> Teacher:
    return runtime.service(Decisions).teacher


AppTeacher = Annotated[Teacher, Depends(_teacher)]


@router.post("/v1/lessons")
async def add_examples(body: LessonBody, teacher: AppTeacher, owner: Owner) -> Response:
    """Adds to the question's lesson. A state that is already there gets the new label."""
    examples = [Example(example.state, example.label) for example in body.examples]
    try:
        return json_reply(await teacher.add(body.question.as_question(body.name), examples, body.fit, owner))
    except RequestError as error:
        param, asked = str(error.details.get("param")), f"questions.{body.name}"
        if not param.startswith(asked):
            raise
        field = f"question.{param.removeprefix(asked).lstrip('.')}".rstrip(".")  # as this body names it
        raise RequestError(field + str(error).removeprefix(param), param=field) from None


@router.get("/v1/lessons")
async def list_lessons(teacher: AppTeacher, owner: Owner) -> Response:
    return json_reply({"object": "list", "data": await teacher.lessons(owner)})


@router.get("/v1/lessons/{id}")
async def get_lesson(id: str, runtime: Loaded, teacher: AppTeacher, owner: Owner) -> Response:
    return await _large_reply(runtime, await teacher.lesson(id, owner))


@router.get("/v1/lessons/{id}/report")
async def get_report(id: str, runtime: Loaded, teacher: AppTeacher, owner: Owner) -> Response:
    """What each example would have been answered, had it not been taught."""
    return await _large_reply(runtime, await teacher.report(id, owner))


@router.get("/v1/lessons/{id}/calibration")
async def get_calibration(id: str, teacher: AppTeacher, owner: Owner) -> Response:
    """A file for --calibration."""
    return Response(await teacher.calibration(id, owner), media_type="application/json")


@router.delete("/v1/lessons/{id}")
async def remove_lesson(id: str, teacher: AppTeacher, owner: Owner) -> Response:
    return json_reply(await teacher.remove(id, None, owner))


@router.delete("/v1/lessons/{id}/examples/{example}")
async def remove_example(id: str, example: str, teacher: AppTeacher, owner: Owner) -> Response:
    return json_reply(await teacher.remove(id, example, owner))


async def _large_reply(runtime: Runtime, content: Json) -> Response:
    return Response(await runtime.prepare(orjson.dumps, content), media_type="application/json")
