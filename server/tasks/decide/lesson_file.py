"""Calibration files of version 2: a lesson as text, and the features that one model read from it."""

import base64
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import orjson

from slotwise.server.decisions.questions import Kind, Question
from slotwise.server.errors import RequestError
from slotwise.server.tasks.decide.calibration import FORMAT, Calibration, from_version_1, read_versioned
from slotwise.server.tasks.decide.lesson import Example, Features, Json, Lesson, checked_examples

VERSION = 2


@dataclass(frozen=True, slots=True)
class LessonFile:
    lesson: Lesson
    examples: list[Example]
    model: str  # a name, for messages
    method: str  # that gave the option scores
    reader: str  # stands for all that the features depend on; any other model computes its own
    features: Mapping[str, Features]  # by the id of the state

    def as_bytes(self) -> bytes:
        """An example to a line, so that people can read, edit and compare the file."""
        lesson = self.lesson.as_json()
        fields = {"format": FORMAT, "version": VERSION, "name": lesson["name"], "question": lesson["question"]}
        fields |= {"model": self.model, "method": self.method, "reader": self.reader}
        examples = [orjson.dumps({"label": one.label, "state": one.state}) for one in self.examples]
        features = [b'"%b": %b' % (id.encode(), orjson.dumps(_encoded(one))) for id, one in self.features.items()]
        lines = [b'"%b": %b' % (name.encode(), orjson.dumps(value)) for name, value in fields.items()]
        lines += [b'"examples": [\n    %b\n  ]' % b",\n    ".join(examples)]
        lines += [b'"features": {\n    %b\n  }' % b",\n    ".join(features)]
        return b"{\n  %b\n}\n" % b",\n  ".join(lines)


def read_calibration_file(path: Path) -> Calibration | LessonFile:
    versions: dict[int, Callable[[Json], Calibration | LessonFile]] = {1: from_version_1, VERSION: _from_fields}
    return read_versioned(path, versions)


def _from_fields(fields: Json) -> LessonFile:
    asked = fields["question"]
    if asked["type"] not in get_args(Kind):
        raise ValueError(f"its question's type must be choice, score or noul, not {asked['type']!r}")
    question = Question(str(fields.get("name", "")), asked["type"], asked["instructions"], asked["criteria"])
    try:
        examples = checked_examples(question, [Example(one["state"], one["label"]) for one in fields["examples"]])
    except RequestError as error:
        raise ValueError(error) from None
    examples = list({example.id: example for example in examples}.values())
    features = {id: _decoded(dict(vectors)) for id, vectors in dict(fields.get("features", {})).items()}
    shapes = {(source, len(vector)) for vectors in features.values() for source, vector in vectors.items()}
    if len(shapes) != len(dict(shapes)):
        raise ValueError("its features differ in length")
    revision = zlib.crc32(orjson.dumps([(example.id, example.label) for example in examples]))
    model, method, reader = (str(fields[name]) for name in ("model", "method", "reader"))
    return LessonFile(Lesson(question, len(examples), revision), examples, model, method, reader, features)


def _encoded(features: Features) -> dict[str, str]:
    return {source: base64.b64encode(vector.astype("<f2").tobytes()).decode() for source, vector in features.items()}


def _decoded(texts: dict[str, str]) -> Features:
    features = {source: np.frombuffer(base64.b64decode(text), "<f2") for source, text in texts.items()}
    if not all(np.isfinite(vector).all() for vector in features.values()):
        raise ValueError("a feature is not a number")
    return features
