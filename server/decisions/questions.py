"""What a decider is asked and what it answers, with the arithmetic that all deciders share."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError
from slotwise.slots.request import Usage
from slotwise.slots.tokens import TokenCache

Kind = Literal["choice", "score", "noul"]

MAX_LEVELS = 10
MAX_QUESTIONS = 1000
MAX_IMAGES = 8


@dataclass(frozen=True, slots=True)
class Question:
    """`instructions` and `criteria` are raw JSON values in the client's order, or None if absent."""

    id: str
    kind: Kind
    instructions: Any = None
    criteria: Any = None
    kind_assumed: bool = False  # the client named no type, which only some models allow


@dataclass(frozen=True, slots=True)
class Query:
    state: Any
    questions: list[Question]
    images: tuple[Image, ...] = ()
    scope: Hashable = None
    priority: int = 0
    names: Mapping[str, str] | None = None  # by id, for an API whose ids are only places; a lesson goes by the name


@dataclass(frozen=True, slots=True)
class Answer:
    probabilities: dict[str, float]  # by option key, by level from "0", or for "false" and "true"
    confidence: float
    score: float | None = None
    legend: dict[str, Any] | None = None
    calibrated: bool = False
    unfamiliarity: float | None = None  # the share of its lesson's examples that are less unusual than the state
    warning: str = ""

    @property
    def remarks(self) -> dict[str, Any]:
        """The fields that every API adds to its own."""
        optional = {"unfamiliarity": self.unfamiliarity, "warning": self.warning or None}
        return {"calibrated": self.calibrated} | {name: value for name, value in optional.items() if value is not None}

    @property
    def likeliest(self) -> str:
        """A tie goes to the key that sorts first, so that the order of the options decides nothing."""
        return max(sorted(self.probabilities), key=self.probabilities.__getitem__)


@dataclass(frozen=True, slots=True)
class Verdict:
    answers: dict[str, Answer]  # by question id
    input_tokens: int
    cached_tokens: int = 0
    usages: Sequence[Usage] = field(default=(), repr=False, compare=False)  # of each prompt that was run


class Decider(Protocol):
    async def decide(self, query: Query) -> Verdict: ...

    def first_prompt(self, query: Query) -> TokenCache: ...


def bad_question(question_id: str, field: str, problem: str) -> RequestError:
    """A 400 that reads like `questions.tone.criteria: must not be empty`."""
    path = f"questions.{question_id}.{field}".removesuffix(".")
    return RequestError(f"{path}: {problem}", param=path)


def check_image_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise RequestError(f"the request has {count} images, and the limit is {MAX_IMAGES}")


def choice_confidence(probabilities: Sequence[float]) -> float:
    """How far the likeliest option is from chance, towards certainty."""
    chance = 1 / len(probabilities)
    return 1.0 if chance == 1 else max(0.0, (max(probabilities) - chance) / (1 - chance))


def score_confidence(probabilities: Sequence[float]) -> float:
    """How tightly the levels gather round the likeliest, against an even spread."""
    levels = len(probabilities)
    if levels == 1:
        return 1.0
    mode = max(range(levels), key=probabilities.__getitem__)
    spread = sum(p * abs(level - mode) for level, p in enumerate(probabilities))
    even_spread = sum(abs(level - (levels - 1) / 2) for level in range(levels)) / levels
    return max(0.0, 1 - spread / even_spread)


def entropy_confidence(probabilities: Sequence[float]) -> float:
    if len(probabilities) == 1:
        return 1.0
    entropy = -sum(p * math.log(p) for p in probabilities if p > 0)
    return min(1.0, max(0.0, 1 - entropy / math.log(len(probabilities))))


def default_answer(question: Question, probabilities: dict[str, float]) -> Answer:
    """The usual confidence and, for a score question, the mean level and the legend."""
    values = list(probabilities.values())
    if question.kind != "score":
        return Answer(probabilities, choice_confidence(values))
    mean = sum(level * p for level, p in enumerate(values))
    return Answer(
        probabilities, score_confidence(values), mean, dict(zip(probabilities, question.criteria, strict=True))
    )
