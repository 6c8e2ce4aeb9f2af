"""Keeps a learner fitted to each lesson that is in use."""

import asyncio
import logging
from collections import Counter, OrderedDict
from dataclasses import dataclass

import numpy as np

from slotwise.server.decisions.questions import Question
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.calibration import keys_of
from slotwise.server.tasks.decide.features import FeatureReader
from slotwise.server.tasks.decide.learner import SCORES, Learner, TrainingSet
from slotwise.server.tasks.decide.lesson import Example, Features, Lesson
from slotwise.server.tasks.decide.lesson_file import LessonFile
from slotwise.server.tasks.decide.lesson_store import LessonStore
from slotwise.server.tasks.decide.wording import wording_of

log = logging.getLogger("slotwise")

_MOST_BYTES = 512 << 20  # of learners; one that is dropped is fitted again from its stored features

_Key = tuple[str | None, str]  # the owner, or None for a file alone, and the lesson's id


@dataclass(frozen=True, slots=True)
class Fitted:
    lesson: Lesson
    examples: list[Example]  # a file's, and then the lesson's own, in the order of the learner's rows
    own: int  # how many are the lesson's own
    labels: dict[str, str]  # by the id of the state
    learner: Learner


class Fitter:
    def __init__(self, runtime: Runtime, reader: FeatureReader, store: LessonStore) -> None:
        self.files: dict[str, LessonFile] = {}  # by the lesson's id
        self._runtime, self._reader, self._store = runtime, reader, store
        self._file_features: dict[str, dict[str, Features]] = {}
        self._fitted: OrderedDict[_Key, Fitted] = OrderedDict()  # least recently used first
        self._fitting: dict[_Key, asyncio.Task[Fitted | None]] = {}

    def add_file(self, file: LessonFile) -> None:
        id, question, untaught = file.lesson.id, file.lesson.question, self._reader.untaught
        if file.reader.startswith(f"{untaught.fingerprint} "):
            untaught.keep_method(question, file.method)
        if not (is_ours := file.reader == self._reader.id_for(question)):
            log.info("a calibration was made on %s; its examples will be read again when first needed", file.model)
        self.files[id], self._file_features[id] = file, dict(file.features) if is_ours else {}

    async def fitted(self, owner: str, id: str, revision: int | None) -> Fitted | None:
        """`revision` is that of the owner's lesson, or None if they have none. None if there are no examples."""
        key = (None if revision is None else owner, id)
        fitted = self._fitted.get(key)
        for _ in range(2):  # a fit that is under way may have begun before the latest change
            if fitted and revision in (None, fitted.lesson.revision):
                break
            if key not in self._fitting:
                self._fitting[key] = task = asyncio.create_task(self._fit(key))
                task.add_done_callback(lambda task: task.cancelled() or task.exception())  # its callers may have left
            # It goes on without its caller, so that a client that times out and retries gets its answer in the end.
            fitted = await asyncio.shield(self._fitting[key])
        if key in self._fitted:
            self._fitted.move_to_end(key)
        return fitted

    def forget(self, owner: str, id: str) -> None:
        self._fitted.pop((owner, id), None)

    async def _fit(self, key: _Key) -> Fitted | None:
        try:
            (owner, id), prepare = key, self._runtime.prepare
            file = self.files.get(id)
            own = None if owner is None else await prepare(self._store.load, owner, id)
            if not (chosen := own or (file and (file.lesson, []))):
                return None
            lesson, question = chosen[0], chosen[0].question
            examples = await prepare(_merged, file.examples if file else [], chosen[1])
            stock = _stock_examples(question) if self._reader.hidden else []
            sources = self._reader.sources(question, len(examples))
            features = await self._features(owner if own else None, lesson, examples, stock, sources)
            training = await prepare(_training_set, question, examples, stock, features, sources)
            learner = await prepare(Learner.fit, training, self._reader.topic)
            labels = {example.id: example.label for example in examples}
            self._fitted[key] = fitted = Fitted(lesson, examples, len(chosen[1]), labels, learner)
            self._drop_excess()
            return fitted
        finally:
            del self._fitting[key]

    async def _features(
        self, owner: str | None, lesson: Lesson, examples: list[Example], stock: list[Example], sources: frozenset[str]
    ) -> dict[str, Features]:
        """By the id of the state. Those that are missing are read now, and kept."""
        prepare, question, reader = self._runtime.prepare, lesson.question, self._reader.id_for(lesson.question)
        of_file = self._file_features.get(lesson.id, {})
        known = {} if owner is None else await prepare(self._store.features, owner, lesson.id, reader)
        known = of_file | {id: of_file.get(id, {}) | vectors for id, vectors in known.items()}
        needed = [*((one, sources - {SCORES}) for one in stock), *((one, sources) for one in examples)]
        missing = {
            one.id: (one.state, lacks) for one, all in needed if (lacks := all.difference(known.get(one.id, ())))
        }
        if len(missing) > len(stock):
            log.info("reading %d examples of a lesson", len(missing))
        async for found in self._reader.read(
            owner or "", question, missing, f"lessons.{lesson.id}.examples.{{}}".format
        ):
            found = {id: known.get(id, {}) | vectors for id, vectors in found.items()}
            known |= found
            if owner is None:
                of_file |= found
            else:
                await prepare(self._store.save_features, owner, lesson.id, reader, found)
        return known

    def _drop_excess(self) -> None:
        """The API key that holds the most loses the learner that it used longest ago."""
        while len(self._fitted) > 1:
            held: Counter[str | None] = Counter()
            for (owner, _), fitted in self._fitted.items():
                held[owner] += fitted.learner.size
            if held.total() <= _MOST_BYTES:
                return
            del self._fitted[next(key for key in self._fitted if key[0] == held.most_common(1)[0][0])]


def _merged(of_file: list[Example], own: list[Example]) -> list[Example]:
    replaced = {example.id for example in own}
    return [example for example in of_file if example.id not in replaced] + own


def _stock_examples(question: Question) -> list[Example]:
    """An option's own words are an example of it, so that no option goes without. "Yes" is not like a state, though."""
    options = () if question.kind == "noul" else wording_of(question).options
    return [Example(": ".join(option.phrases), option.key) for option in options]


def _training_set(
    question: Question,
    examples: list[Example],
    stock: list[Example],
    features: dict[str, Features],
    sources: frozenset[str],
) -> TrainingSet:
    keys = keys_of(question)
    rows = {
        source: np.stack([features[one.id][source] for one in (examples if source == SCORES else examples + stock)])
        for source in sorted(sources)
    }
    labels = np.array([keys.index(one.label) for one in examples + stock])
    return TrainingSet(rows, labels, len(examples), len(keys), ordered=question.kind == "score")
