"""Decisions on whatever model is loaded, with what it has been taught."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.server.decisions.questions import Answer, Query, Question, Verdict, default_answer
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.calibration import keys_of
from slotwise.server.tasks.decide.features import FeatureReader, option_scores
from slotwise.server.tasks.decide.fitting import Fitted, Fitter
from slotwise.server.tasks.decide.learner import SCORES
from slotwise.server.tasks.decide.lesson import Features, Lesson, lesson_id, state_id
from slotwise.server.tasks.decide.lesson_file import LessonFile, read_calibration_file
from slotwise.server.tasks.decide.lesson_store import LessonStore
from slotwise.server.tasks.decide.teacher import Teacher
from slotwise.server.tasks.decide.untaught import Untaught
from slotwise.slots.client import current_client, serving
from slotwise.slots.request import Usage
from slotwise.slots.tokens import TokenCache

_TRUST_IN_A_LABEL = 0.99  # for the very state that it was given to

# By question id: its lesson's id, and the revision unless only a file has it.
_Taught = dict[str, tuple[str, int | None]]


class Decisions:
    """Get it with `runtime.service(Decisions)`. Creating it checks the flags and reads the calibrations."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._untaught = Untaught(runtime)
        self._reader = FeatureReader(runtime, self._untaught)
        self._store = LessonStore(runtime.settings.lessons)
        self._fitter = Fitter(runtime, self._reader, self._store)
        self.teacher = Teacher(runtime, self._reader, self._store, self._fitter)
        self.calibrations: dict[str, Lesson] = {}  # from --calibration, by id; one of version 1 has no examples
        for path in runtime.settings.calibrations:
            try:
                self._load(path)
            except (ValueError, RequestError) as error:
                raise StartupError(f"--calibration {path}: {error}") from None

    @property
    def fingerprint(self) -> str:
        return self._untaught.fingerprint

    def _load(self, path: Path) -> None:
        file = read_calibration_file(path)
        lesson = file.lesson if isinstance(file, LessonFile) else Lesson(file.question, 0)
        if self.calibrations.setdefault(lesson.id, lesson) is not lesson:
            raise ValueError("an earlier file calibrates the same question")
        if isinstance(file, LessonFile):
            self._reader.check_ready()
            self._fitter.add_file(file)
        else:
            self._untaught.add(file)

    async def first_prompt(self, query: Query) -> TokenCache:
        """What the model reads for the first question."""
        return await self._runtime.prepare(self._untaught.decider.first_prompt, query)

    async def decide(self, query: Query) -> Verdict:
        """With the lessons of the current client's API key."""
        with serving(client := current_client()):  # its parts enter the queue as one request, also from Python
            taught, warnings = await self._runtime.prepare(self._look_up, query, client.owner)
            found = {name: await self._fitter.fitted(client.owner, *lesson) for name, lesson in taught.items()}
            fits = {name: fitted for name, fitted in found.items() if fitted}
            try:
                verdict = await (self._decide_taught(query, fits) if fits else self._untaught.decide(query))
            except RequestError as error:
                if self._untaught.decides or not warnings or error.kind != "not_supported_error":
                    raise
                raise RequestError(next(iter(warnings.values())), kind=error.kind) from None  # the real cause
        warned = {name: replace(verdict.answers[name], warning=warning) for name, warning in warnings.items()}
        return replace(verdict, answers=verdict.answers | warned)

    def _look_up(self, query: Query, owner: str) -> tuple[_Taught, dict[str, str]]:
        """The questions that have lessons and, by id, a warning for each that had one which does not apply."""
        taught: _Taught = {}
        warnings = {}
        own = self._store.index(owner)
        names = {lesson.question.id: id for id, lesson in self.calibrations.items()}
        names |= {name: id for id, (name, _) in own.items()}
        for question in query.questions if names else ():
            id = lesson_id(question)
            if id not in own and id not in self._fitter.files:
                name = question.id if query.names is None else query.names[question.id]
                if name and name in names and id not in self.calibrations:
                    warnings[question.id] = (
                        f"{name!r} was taught with another wording (lesson {names[name]}), "
                        "so its examples no longer apply: teach them again with this wording"
                    )
            elif query.images:
                warnings[question.id] = "its examples do not apply to a state with images"
            elif not self._untaught.has_first_adapters:
                warnings[question.id] = (
                    "its examples do not apply while the adapters have other scales than at the start"
                )
            else:
                taught[question.id] = id, own[id][1] if id in own else None
        return taught, warnings

    async def _decide_taught(self, query: Query, fits: dict[str, Fitted]) -> Verdict:
        if query.state is None and self._reader.hidden:
            raise RequestError("state: must not be null")
        taught = [question for question in query.questions if question.id in fits]
        scored = [one for one in query.questions if one.id not in fits or SCORES in fits[one.id].learner.training.rows]
        verdict = await self._untaught.decide(replace(query, questions=scored)) if scored else Verdict({}, 0)
        usages: list[Usage] = []
        hidden = self._reader.hidden
        states = await hidden.read(replace(query, questions=taught), usages) if hidden else [{} for _ in taught]

        def answers() -> dict[str, Answer]:
            found = dict(verdict.answers)
            for question, features in zip(taught, states, strict=True):
                found[question.id] = self._answer(question, query.state, features, fits[question.id], found)
            return {question.id: found[question.id] for question in query.questions}

        return Verdict(
            await self._runtime.prepare(answers),
            verdict.input_tokens + sum(usage.prompt_tokens for usage in usages),
            verdict.cached_tokens + sum(usage.cached_tokens for usage in usages),
            [*verdict.usages, *usages],
        )

    def _answer(
        self, question: Question, state: Any, features: Features, fitted: Fitted, untaught: dict[str, Answer]
    ) -> Answer:
        keys, learner, own = keys_of(question), fitted.learner, untaught.get(question.id)
        if own:
            features = features | option_scores(question, own)
        [shares] = learner.classifier({source: vector[None] for source, vector in features.items()})
        unfamiliarity = None
        if learner.neighbourhood and self._reader.topic:
            [unfamiliarity] = learner.neighbourhood.unfamiliarity(features[self._reader.topic])
        if label := fitted.labels.get(state_id(state)):  # a correction must hold, whatever the other examples suggest
            shares = (1 - _TRUST_IN_A_LABEL) * shares + _TRUST_IN_A_LABEL * np.equal(keys, label)
            unfamiliarity = unfamiliarity and 0.0
        by_key = dict(zip(keys, shares.tolist(), strict=True))
        order = question.criteria if question.kind == "choice" else keys
        answer = default_answer(question, {key: by_key[key] for key in order})
        legend = own.legend if own else answer.legend
        return replace(answer, legend=legend, calibrated=True, unfamiliarity=unfamiliarity)
