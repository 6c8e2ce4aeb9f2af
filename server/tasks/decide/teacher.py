"""Adds, lists and removes an API key's examples, and reports how well they have been learned."""

from collections.abc import Sequence

from slotwise.server.decisions.questions import Question
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.calibration import keys_of
from slotwise.server.tasks.decide.correction import accuracy, calibration_error, softmax
from slotwise.server.tasks.decide.features import FeatureReader
from slotwise.server.tasks.decide.fitting import Fitted, Fitter
from slotwise.server.tasks.decide.learner import SCORES
from slotwise.server.tasks.decide.lesson import Example, Features, Json, Lesson, checked_examples
from slotwise.server.tasks.decide.lesson_file import LessonFile
from slotwise.server.tasks.decide.lesson_store import LessonStore
from slotwise.slots.client import current_client, serving


class Teacher:
    """Its results are JSON, as docs/teaching.md describes them. `owner` stands for the API key."""

    def __init__(self, runtime: Runtime, reader: FeatureReader, store: LessonStore, fitter: Fitter) -> None:
        self._runtime, self._reader, self._store, self._fitter = runtime, reader, store, fitter

    async def add(self, question: Question, examples: Sequence[Example], fit: bool = True, owner: str = "") -> Json:
        """All or nothing. Without `fit`, the lesson is fitted when it is next used."""
        prepare, reader = self._runtime.prepare, self._reader
        reader.check_ready()
        examples = await prepare(checked_examples, question, examples)
        await prepare(self._store.add, owner, question, examples, True)  # so that a limit is met before the slow part
        sources, places = reader.sources(question), {example.id: index for index, example in enumerate(examples)}
        wanted = {example.id: (example.state, sources) for example in examples}
        features: dict[str, Features] = {}
        with serving(current_client()):
            async for found in reader.read(owner, question, wanted, lambda id: f"examples.{places[id]}.state"):
                features |= found
        lesson = await prepare(self._store.add, owner, question, examples)
        await prepare(self._store.save_features, owner, lesson.id, reader.id_for(question), features)
        if fit:
            await self._fitter.fitted(owner, lesson.id, lesson.revision)
        return lesson.as_json() | {"added": [example.id for example in examples]}

    async def lessons(self, owner: str = "") -> list[Json]:
        return await self._runtime.prepare(self._store.listing, owner)

    async def lesson(self, id: str, owner: str = "") -> Json:
        def listed() -> Json:
            lesson, examples = self._load(owner, id)
            return lesson.as_json() | {"examples": [example.as_json() for example in examples]}

        return await self._runtime.prepare(listed)

    async def remove(self, id: str, example_id: str | None = None, owner: str = "") -> Json:
        if not await self._runtime.prepare(self._store.remove, owner, id, example_id):
            raise _not_found(id, example_id)
        self._fitter.forget(owner, id)
        return {"id": example_id or id, "deleted": True}

    async def report(self, id: str, owner: str = "") -> Json:
        return await self._runtime.prepare(_report, await self._fitted(owner, id), self._runtime.name)

    async def calibration(self, id: str, owner: str = "") -> bytes:
        question = (await self._fitted(owner, id)).lesson.question  # by now, every feature is stored
        method, reader = self._reader.untaught.method_of(question), self._reader.id_for(question)

        def written() -> bytes:
            features = self._store.features(owner, id, reader)
            return LessonFile(*self._load(owner, id), self._runtime.name, method, reader, features).as_bytes()

        return await self._runtime.prepare(written)

    def _load(self, owner: str, id: str) -> tuple[Lesson, list[Example]]:
        if found := self._store.load(owner, id):
            return found
        raise _not_found(id)

    async def _fitted(self, owner: str, id: str) -> Fitted:
        self._reader.check_ready()
        index = await self._runtime.prepare(self._store.index, owner)
        with serving(current_client()):
            if id in index and (fitted := await self._fitter.fitted(owner, id, index[id][1])):
                return fitted
        raise _not_found(id)


def _not_found(id: str, example_id: str | None = None) -> RequestError:
    example = f"example {example_id[:64]!r} in " if example_id else ""
    return RequestError(f"there is no {example}lesson {id[:64]!r}", 404, "not_found_error")


def _report(fitted: Fitted, model: str) -> Json:
    """A file's examples are the operator's, so they are left out."""
    learner, own = fitted.learner, slice(len(fitted.examples) - fitted.own, None)
    after, labels = learner.held_out()[own], learner.training.labels[: len(fitted.examples)][own]
    scores = learner.training.rows.get(SCORES)
    before = [None] * len(after) if scores is None else softmax(scores[own].astype(float)).round(6).tolist()
    unfamiliarity = learner.neighbourhood.unfamiliarity()[own] if learner.neighbourhood else [None] * len(after)
    rows = zip(fitted.examples[own], before, after.round(6).tolist(), unfamiliarity, strict=True)
    return fitted.lesson.as_json() | {
        "model": model,
        "keys": keys_of(fitted.lesson.question),
        "accuracy": accuracy(after, labels),
        "calibration_error": calibration_error(after, labels),
        "weights": {source: round(share, 3) for source, share in learner.classifier.shares.items()},
        "examples": [
            example.as_json() | {"before": before, "after": after, "unfamiliarity": unfamiliarity}
            for example, before, after, unfamiliarity in rows
        ],
    }
