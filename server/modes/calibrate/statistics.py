"""What held-out answers say about how far a question can be trusted."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slotwise.server.tasks.decide.correction import Matrix

Mask = NDArray[np.bool_]

_Z = 1.96  # for 95% of a normal distribution
_FEWEST_ANSWERED = 5  # a threshold that fewer rows reach says nothing


@dataclass(frozen=True, slots=True)
class Threshold:
    probability: float
    answered: int  # rows that reach it
    right: int  # of those


def interval(right: int, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval with a continuity correction. Unlike a standard error, it holds for few rows and near 1."""

    def bound(count: float, sign: int) -> float:
        spread = _Z * math.sqrt(count * (1 - count / rows) + _Z**2 / 4)
        return (count + _Z**2 / 2 + sign * spread) / (rows + _Z**2)

    return bound(right - 0.5, -1) if right else 0.0, bound(right + 0.5, 1) if right < rows else 1.0


def thresholds(confidence: Matrix, right: Mask) -> list[Threshold]:
    """Each hundredth at which the answered rows change, lowest first."""
    found: dict[int, Threshold] = {}
    for probability in np.arange(100) / 100:
        if (answered := int((reached := confidence >= probability).sum())) >= _FEWEST_ANSWERED:
            found[answered] = Threshold(float(probability), answered, int(right[reached].sum()))
    return list(found.values())


def lowest_threshold(candidates: list[Threshold], precision: float, assured: bool = False) -> Threshold | None:
    """`assured` asks that the whole interval reach the precision, and not only the share that was seen."""

    def reached(one: Threshold) -> float:
        return interval(one.right, one.answered)[0] if assured else one.right / one.answered

    return next((one for one in candidates if reached(one) >= precision), None)
