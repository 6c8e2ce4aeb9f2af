"""Calibration files, and those of version 1, which hold a correction for one question on one model."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from slotwise.server.decisions.questions import Answer, Question, default_answer
from slotwise.server.errors import StartupError
from slotwise.server.tasks.decide.correction import Correction

T = TypeVar("T")

FORMAT = "slotwise-calibration"
VERSION = 1
_LARGEST_FILE = 256 << 20
_LARGEST_WEIGHT = 1e9


@dataclass(frozen=True, slots=True)
class Calibration:
    model: str  # a name, for messages
    fingerprint: str
    method: str  # with its revision, since other prompts or priors would need another correction
    question: Question
    keys: list[str]  # the order of the correction's rows and columns
    correction: Correction

    def apply(self, question: Question, answer: Answer) -> Answer:
        corrected = self.correction.apply(np.array([answer.probabilities[key] for key in self.keys]))
        by_key = dict(zip(self.keys, corrected.tolist(), strict=True))
        fresh = default_answer(question, {key: by_key[key] for key in answer.probabilities})
        return replace(fresh, legend=answer.legend, calibrated=True)

    def write(self, path: Path) -> None:
        question = self.question
        fields = {
            "format": FORMAT,
            "version": VERSION,
            "model": self.model,
            "fingerprint": self.fingerprint,
            "method": self.method,
            "question": {"type": question.kind, "instructions": question.instructions, "criteria": question.criteria},
            "keys": self.keys,
            "bias": self.correction.bias.round(6).tolist(),
            "weights": self.correction.weights.round(6).tolist(),
        }
        lines = [f"  {json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def identity(question: Question) -> str:
    """Equal for two questions that differ only in id, key order, outer white space or empty fields."""

    def tidy(value: Any) -> Any:
        return (value.strip() or None) if isinstance(value, str) else value

    criteria = question.criteria
    if isinstance(criteria, dict):
        criteria = {key: tidy(value) for key, value in criteria.items()}
        if question.kind == "noul":
            criteria = {key: value for key, value in criteria.items() if value is not None}
    return json.dumps([question.kind, tidy(question.instructions), criteria or None], sort_keys=True)


def keys_of(question: Question) -> list[str]:
    """The keys of the question's probabilities. Raises ValueError if its criteria are not of the usual form."""
    if question.kind == "noul":
        return ["false", "true"]
    if question.kind == "choice" and isinstance(question.criteria, dict):
        return sorted(question.criteria)
    if question.kind == "score" and isinstance(question.criteria, list):
        return [str(level) for level in range(len(question.criteria))]
    raise ValueError("a choice needs an object of options as its criteria, and a score an array of levels")


def read_calibration(path: Path) -> Calibration:
    return read_versioned(path, {VERSION: from_version_1})


def read_versioned(path: Path, versions: Mapping[int, Callable[[dict[str, Any]], T]]) -> T:
    """`versions` has a function for each version, which makes sense of the file's fields."""
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(_LARGEST_FILE))
    except OSError as error:
        raise StartupError(f"--calibration {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise StartupError(f"--calibration {path}: not a whole file from `slotwise calibrate`: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise StartupError(f"--calibration {path}: not a whole file from `slotwise calibrate`")
    if (version := fields.get("version")) not in list(versions):
        raise StartupError(f"--calibration {path}: its version is {version!r}, and the newest here is {max(versions)}")
    try:
        return versions[version](fields)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise StartupError(f"--calibration {path}: the file is damaged: {cause}") from None


def from_version_1(fields: dict[str, Any]) -> Calibration:
    asked = fields["question"]
    question = Question("", asked["type"], asked["instructions"], asked["criteria"])
    keys = keys_of(question)
    weights, bias = np.array(fields["weights"], np.float64), np.array(fields["bias"], np.float64)
    if fields["keys"] != keys or bias.shape != (len(keys),) or weights.shape != 2 * bias.shape:
        raise ValueError("the correction does not have the question's options")
    if not np.all(np.abs(np.append(weights, bias)) < _LARGEST_WEIGHT):
        raise ValueError("a weight is out of range")

    model, fingerprint, method = (str(fields[name]) for name in ("model", "fingerprint", "method"))
    return Calibration(model, fingerprint, method, question, keys, Correction(weights, bias))
