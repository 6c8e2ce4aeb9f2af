"""The model's own answers, with any calibrations of version 1 applied. Lessons build on these."""

import hashlib
from dataclasses import replace
from functools import cached_property

from slotwise.server.decisions.questions import Decider, Query, Question, Verdict
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.models.fingerprint import file_fingerprint
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.calibration import Calibration, identity
from slotwise.server.tasks.decide.chat import ChatDecider

_NO_DECIDER = (
    "this model is served for embeddings; decisions need a chat model or a decision model, "
    "unless the question has been taught to an embedding model (POST /v1/lessons)"
)


class Untaught:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._decider: Decider | None = None
        self._adapters = runtime.scheduler.adapters
        self._calibrations: dict[str, Calibration] = {}
        if runtime.settings.decision_method != "auto" and (
            runtime.purpose.decision_type or not runtime.purpose.generates
        ):
            raise StartupError("--decision-method is for chat models, and this is not one")
        if runtime.purpose.decision_type:
            from slotwise.server.tasks.decide.trained.decider import TrainedDecider

            self._decider = TrainedDecider(runtime)
        elif runtime.purpose.generates:
            self._decider = ChatDecider(runtime)
        self.decides = self._decider is not None

    @property
    def decider(self) -> Decider:
        if self._decider is None:
            raise RequestError(_NO_DECIDER, kind="not_supported_error")
        return self._decider

    @property
    def has_first_adapters(self) -> bool:
        """Whether the adapters have the scales that they started with, for which everything was learned."""
        return self._runtime.scheduler.adapters == self._adapters

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the weights that answer: the model's, and those of the adapters in use at the start."""
        used = zip(self._runtime.settings.adapters, self._adapters, strict=True)
        adapters = [f"{scale}*{file_fingerprint(path)}" for (path, _), scale in used if scale]
        return "+".join([self._runtime.fingerprint, *adapters])

    def method_of(self, question: Question) -> str:
        """For an embedding model, its pooling."""
        if isinstance(self._decider, ChatDecider):
            return self._decider.method_of(question)
        return self._runtime.purpose.decision_type or self._runtime.backend.pooling

    def keep_method(self, question: Question, method: str) -> bool:
        if isinstance(self._decider, ChatDecider):
            return self._decider.keep_method(question, method)
        return method == self.method_of(question)

    def id_for(self, question: Question) -> str:
        """Stands for all that the question's answers depend on."""
        parts = [self.fingerprint, self.method_of(question)]
        if calibration := self._calibrations.get(identity(question)):
            parts.append(hashlib.sha256(calibration.correction.weights.tobytes()).hexdigest()[:16])
        return " ".join(parts)

    def add(self, calibration: Calibration) -> None:
        """Raises ValueError, with the cause, if it does not fit this model."""
        if not self.decides:
            raise ValueError("this model is served for embeddings; run slotwise calibrate on it")
        if calibration.fingerprint != self.fingerprint:
            raise ValueError(
                f"it was made for another model ({calibration.model}), or other weights or adapters; "
                f"run slotwise calibrate on {self._runtime.name}"
            )
        if not self.keep_method(calibration.question, calibration.method):
            method = self.method_of(calibration.question)
            raise ValueError(
                f"it was made with the method {calibration.method}, not {method}; run slotwise calibrate again"
            )
        self._calibrations[identity(calibration.question)] = calibration

    async def decide(self, query: Query) -> Verdict:
        calibrates = self._calibrations and self.has_first_adapters
        verdict = await self.decider.decide(query)
        return await self._runtime.prepare(self._calibrated, query, verdict) if calibrates else verdict

    def _calibrated(self, query: Query, verdict: Verdict) -> Verdict:
        answers = dict(verdict.answers)
        for question in query.questions:
            if calibration := self._calibrations.get(identity(question)):
                answers[question.id] = calibration.apply(question, answers[question.id])
        return replace(verdict, answers=answers)
