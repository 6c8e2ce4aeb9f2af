"""A lesson: one question, and the labelled examples that it is taught from."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from slotwise.server.decisions.questions import Question, bad_question
from slotwise.server.errors import RequestError
from slotwise.server.tasks.decide.calibration import identity, keys_of
from slotwise.server.tasks.decide.wording import as_text, wording_of

MAX_EXAMPLES = 5000  # in one lesson

Json = dict[str, Any]
# What a model makes of one state: a vector for each source, such as a layer. Half precision is all that is stored.
Features = dict[str, NDArray[np.float16]]


@dataclass(frozen=True)
class Example:
    state: Any
    label: Any  # a key of the question's probabilities; until it is checked, also a number or a boolean

    @cached_property
    def id(self) -> str:
        return state_id(self.state)

    def as_json(self) -> Json:
        return {"id": self.id, "state": self.state, "label": self.label}


@dataclass(frozen=True)
class Lesson:
    """Its name is the question's id. The examples are kept apart, since most uses need only this much."""

    question: Question
    count: int
    revision: int = 0  # changes whenever the examples do

    @cached_property
    def id(self) -> str:
        return lesson_id(self.question)

    def as_json(self) -> Json:
        question = self.question
        wording = {"type": question.kind, "instructions": question.instructions, "criteria": question.criteria}
        return {"id": self.id, "name": question.id, "question": wording, "count": self.count, "revision": self.revision}


def checked_examples(question: Question, examples: Sequence[Example]) -> list[Example]:
    """Refuses a question that cannot be taught, too. The labels that it gives are keys."""
    if len(wording_of(question).options) < 2:
        raise bad_question(question.id, "criteria", "with fewer than two options there is nothing to teach")
    if not 0 < len(examples) <= MAX_EXAMPLES:
        raise RequestError(f"examples: there must be 1 to {MAX_EXAMPLES:,}", param="examples")
    keys, checked = keys_of(question), []
    for index, example in enumerate(examples):
        label = example.label if isinstance(example.label, str) else json.dumps(example.label)
        if not as_text(example.state):
            raise RequestError(f"examples.{index}.state: must not be empty", param=f"examples.{index}.state")
        if label not in keys:
            problem = f"{label[:100]!r} is not one of {', '.join(keys)[:1000]}"
            raise RequestError(f"examples.{index}.label: {problem}", param=f"examples.{index}.label")
        checked.append(Example(example.state, label))
    return checked


def lesson_id(question: Question) -> str:
    return _digest(identity(question).encode())


def state_id(state: Any) -> str:
    """Equal for texts that differ only in white space or in how accents are encoded, which editors change."""
    plain = unicodedata.normalize("NFC", " ".join(state.split())) if isinstance(state, str) else state
    return _digest(orjson.dumps(plain, option=orjson.OPT_SORT_KEYS))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
