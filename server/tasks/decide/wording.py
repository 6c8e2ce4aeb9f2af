"""A question as an ordinary model reads it: checked, with its JSON turned into plain words."""

import json
import re
from dataclasses import dataclass
from typing import Any

from slotwise.server.decisions.questions import MAX_LEVELS, Kind, Question, bad_question

MAX_OPTIONS = 255

_UNSTATED: dict[Kind, str] = {
    "choice": "What describes it best?",
    "score": "How would you rate it?",
    "noul": "What describes it best?",
}
_WORD_BOUNDARY = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_IDENTIFIER = re.compile(r"[^\W\d_][\w-]*")
_CODE = re.compile(r"[a-zA-Z]|[a-zA-Z]*[ _-]?\d+|(?i:option)[ _-]?[a-zA-Z]")  # "B", "7", "opt_2"


@dataclass(frozen=True, slots=True)
class Option:
    key: str
    name: str  # either this or the description may be empty
    description: str = ""

    @property
    def phrases(self) -> list[str]:
        return [phrase for phrase in (self.name, self.description) if phrase]


@dataclass(frozen=True, slots=True)
class Wording:
    """Equal for two questions that differ only in their id or in the order of their options."""

    kind: Kind
    instructions: str
    options: tuple[Option, ...]


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def wording_of(question: Question) -> Wording:
    if question.kind_assumed:
        raise bad_question(question.id, "type", "is required: choice, score or noul")
    options = {"choice": _choices, "score": _levels, "noul": _sides}[question.kind](question)
    return Wording(question.kind, as_text(question.instructions) or _UNSTATED[question.kind], options)


def _choices(question: Question) -> tuple[Option, ...]:
    criteria = question.criteria
    if not isinstance(criteria, dict) or not criteria:
        raise bad_question(question.id, "criteria", "must be an object with a key for each option")
    if len(criteria) > MAX_OPTIONS:
        raise bad_question(question.id, "criteria", f"has {len(criteria)} options, and the limit is {MAX_OPTIONS}")
    options = []
    for key in sorted(criteria):
        description = as_text(criteria[key])
        name = "" if description and _CODE.fullmatch(key) else _spelled_out(key)
        if not name and not description:
            raise bad_question(question.id, "criteria", "an option with a blank key needs a description")
        options.append(Option(key, name, "" if description.lower() == name.lower() else description))
    return tuple(options)


def _spelled_out(key: str) -> str:
    """`BookRestaurant` and `book_restaurant` both read "book restaurant"."""
    words = _WORD_BOUNDARY.split(key)
    return " ".join(words).lower().strip() if _IDENTIFIER.fullmatch(key) and len(words) > 1 else key.strip()


def _levels(question: Question) -> tuple[Option, ...]:
    criteria = question.criteria
    if not isinstance(criteria, list) or not criteria:
        raise bad_question(question.id, "criteria", "must be an array of levels, lowest first")
    if len(criteria) > MAX_LEVELS:
        raise bad_question(question.id, "criteria", f"has {len(criteria)} levels, and the limit is {MAX_LEVELS}")
    return tuple(Option(str(level), as_text(value) or str(level)) for level, value in enumerate(criteria))


def _sides(question: Question) -> tuple[Option, ...]:
    criteria = {} if question.criteria is None else question.criteria
    if not isinstance(criteria, dict) or criteria.keys() - {"true", "false"}:
        raise bad_question(question.id, "criteria", 'must be an object with only the keys "true" and "false"')
    no, yes = as_text(criteria.get("false")), as_text(criteria.get("true"))
    if not (as_text(question.instructions) or no or yes):
        raise bad_question(question.id, "instructions", "are required unless the criteria describe a side")
    return Option("false", "No", no), Option("true", "Yes", yes)
