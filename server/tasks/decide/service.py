"""Decisions on whatever model is loaded, with the user's calibrations applied."""

from dataclasses import replace
from pathlib import Path

from slotwise.server.decisions.questions import Decider, Query, Question, Verdict
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.models.fingerprint import file_fingerprint
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.calibration import Calibration, identity, read_calibration
from slotwise.server.tasks.decide.chat import ChatDecider
from slotwise.slots.client import current_client, serving
from slotwise.slots.tokens import TokenCache

_NO_DECIDER = "this model is served for embeddings; decisions need a chat model or a decision model"


class Decisions:
    """Get it with `runtime.service(Decisions)`. Creating it checks the flags and reads the calibrations."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._decider: Decider | None = None
        self._adapters = runtime.scheduler.adapters
        if runtime.settings.decision_method != "auto" and (
            runtime.purpose.decision_type or not runtime.purpose.generates
        ):
            raise StartupError("--decision-method is for chat models, and this is not one")
        if runtime.purpose.decision_type:
            from slotwise.server.tasks.decide.trained.decider import TrainedDecider

            self._decider = TrainedDecider(runtime)
        elif runtime.purpose.generates:
            self._decider = ChatDecider(runtime)
        self._calibrations: dict[str, Calibration] = {}
        for path in runtime.settings.calibrations:
            self._load(path)

    @property
    def fingerprint(self) -> str:
        """Stands for the weights that answer: the model's, and those of the adapters in use at the start."""
        used = zip(self._runtime.settings.adapters, self._adapters, strict=True)
        adapters = [f"{scale}*{file_fingerprint(path)}" for (path, _), scale in used if scale]
        return "+".join([self._runtime.fingerprint, *adapters])

    def method_of(self, question: Question) -> str:
        if isinstance(self._decider, ChatDecider):
            return self._decider.method_of(question)
        return self._runtime.purpose.decision_type

    def _keep_method(self, calibration: Calibration) -> bool:
        if isinstance(self._decider, ChatDecider):
            return self._decider.keep_method(calibration.question, calibration.method)
        return calibration.method == self.method_of(calibration.question)

    def _load(self, path: Path) -> None:
        calibration = read_calibration(path)
        problem = ""
        if self._decider is None:
            problem = _NO_DECIDER
        elif calibration.fingerprint != self.fingerprint:
            problem = (
                f"it was made for another model ({calibration.model}), or other weights or adapters; "
                f"run slotwise calibrate on {self._runtime.name}"
            )
        elif not self._keep_method(calibration):
            method = self.method_of(calibration.question)
            problem = f"it was made with the method {calibration.method}, not {method}; run slotwise calibrate again"
        elif self._calibrations.setdefault(identity(calibration.question), calibration) is not calibration:
            problem = "an earlier file calibrates the same question"
        if problem:
            raise StartupError(f"--calibration {path}: {problem}")

    async def decide(self, query: Query) -> Verdict:
        if self._decider is None:
            raise RequestError(_NO_DECIDER, kind="not_supported_error")
        same_adapters = self._runtime.scheduler.adapters == self._adapters
        with serving(current_client()):  # its parts enter the queue as one request, also from Python
            verdict = await self._decider.decide(query)
        if not (self._calibrations and same_adapters):
            return verdict
        return await self._runtime.prepare(self._calibrated, query, verdict)

    async def first_prompt(self, query: Query) -> TokenCache:
        """What the model reads for the first question."""
        if self._decider is None:
            raise RequestError(_NO_DECIDER, kind="not_supported_error")
        return await self._runtime.prepare(self._decider.first_prompt, query)

    def _calibrated(self, query: Query, verdict: Verdict) -> Verdict:
        answers = dict(verdict.answers)
        for question in query.questions:
            if calibration := self._calibrations.get(identity(question)):
                answers[question.id] = calibration.apply(question, answers[question.id])
        return replace(verdict, answers=answers)
