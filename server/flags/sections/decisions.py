"""Decisions on chat models."""

from dataclasses import dataclass
from pathlib import Path

from slotwise.server.flags.spec import one_of, option


def _path(text: str) -> tuple[Path]:
    return (Path(text),)


# fmt: off
@dataclass(frozen=True)
class DecisionFlags:
    """Decisions"""

    decision_method: str = option("--decision-method METHOD", one_of("auto", "words", "letters", "blend"), "auto",
        "how a chat model decides: by each option's own words, by letters in a list, or by a blend of both; "
        "auto chooses by the model's size and the question's type", "DECISION_METHOD")
    calibrations: tuple[Path, ...] = option("--calibration FILE", _path, (),
        "teach one question to every API key, with a file from `slotwise calibrate`", "CALIBRATION", adds=True)
    lessons: str = option("--lessons FILE", str, "",
        "keep the examples that clients teach in this SQLite file; without it they last until the server stops",
        "LESSONS", kw_only=True)
