"""How long a step takes, learnt while serving.

Step time is a staircase in the number of rows, whose shape depends on the weights and the processor, plus a
cost for attention and one for each row of logits. A Kalman filter tracks them all. Most of its process noise
is common to every term, so a machine that slows down as a whole does not distort the shape.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

TILE = 64  # steps of so many rows are mostly prompt, whose rows share each read of the KV cache
KNOTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, TILE - 1, TILE, 128, 256, 512, 1 << 16)
_ATTENTION, _TILED_ATTENTION, _OUTPUT = range(len(KNOTS), len(KNOTS) + 3)

_NOISE = 0.12  # of one measurement, as a share of it
_COMMON_DRIFT, _OWN_DRIFT = 0.02, 0.002  # from one step to the next
_FIRST_IMPRESSION = 0.3  # doubt left after the warm-up, which measures each size once, on a machine busy starting
_ATTENTION_KINSHIP = 0.9  # both kinds scale with the model, so measuring one tells much about the other
_STALE_AFTER = 32  # steps
_LARGEST_SURPRISE = 0.6  # beyond this a step was probably interrupted

Numbers = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Shape:
    rows: int
    attention: float  # cells attended to, summed over the rows
    outputs: int


class CostCurve:
    def __init__(self) -> None:
        self.steps = 0  # measured
        self._measured_at: dict[int, int] = {}  # the latest step of each number of rows
        # A guess in units of a one-row step. The first measurement gives it a scale.
        guess = np.array([*(max(0.97 + 0.03 * rows, 0.4 + 0.1 * rows) for rows in KNOTS), 1.5e-4, 8e-5, 0.02])
        self._terms: Numbers = guess * 0.02
        distance = np.abs(np.subtract.outer(np.log(KNOTS), np.log(KNOTS)))
        self._doubt: Numbers = np.eye(len(guess))  # covariance, relative to the terms at the start
        self._doubt[: len(KNOTS), : len(KNOTS)] = 0.5 * np.exp(-distance / 2)
        self._doubt[_ATTENTION, _TILED_ATTENTION] = self._doubt[_TILED_ATTENTION, _ATTENTION] = _ATTENTION_KINSHIP
        self._drift: Numbers = _COMMON_DRIFT**2 + _OWN_DRIFT**2 * np.eye(len(guess))

    def predict(self, rows: NDArray[np.int64], attention: Numbers, outputs: NDArray[np.int64]) -> Numbers:
        """Seconds for each of several shapes."""
        terms = self._terms
        per_cell = np.where(rows < TILE, terms[_ATTENTION], terms[_TILED_ATTENTION])
        seconds: Numbers = np.interp(rows, KNOTS, terms[: len(KNOTS)]) + attention * per_cell + outputs * terms[_OUTPUT]
        return seconds

    def seconds(self, shape: Shape) -> float:
        return float(_features(shape) @ self._terms)

    def is_stale(self, rows: int) -> bool:
        """A size that is believed dear is avoided, so only running it anyway can correct the belief."""
        return rows not in self._measured_at or self.steps - self._measured_at[rows] >= _STALE_AFTER

    def distrust(self) -> None:
        """Let the next measurement of each size outweigh those so far."""
        self._measured_at.clear()
        self._doubt[: len(KNOTS), : len(KNOTS)] += _FIRST_IMPRESSION**2 * np.eye(len(KNOTS))

    def observe(self, shape: Shape, seconds: float) -> None:
        features = _features(shape)
        expected = float(features @ self._terms)
        self.steps += 1
        self._measured_at[shape.rows] = self.steps
        if self.steps == 1:
            self._terms *= seconds / expected
            return
        # The filter works on the logarithms of the terms, which keeps them positive and their errors relative.
        shares = features * self._terms / expected
        self._doubt += self._drift
        spread = self._doubt @ shares
        variance = float(shares @ spread) + _NOISE**2
        limit = max(_LARGEST_SURPRISE, 2 * variance**0.5)
        surprise = min(max(np.log(max(seconds, 1e-9) / expected), -limit), limit)
        self._terms *= np.exp(spread * (surprise / variance))
        self._doubt -= np.outer(spread, spread / variance)
        if self.steps % 1024 == 0:  # doubt about sizes that never occur would otherwise grow without end
            scale = np.minimum(1, 1 / np.sqrt(self._doubt.diagonal()))
            self._doubt *= np.outer(scale, scale)

    def describe(self) -> dict[str, object]:
        terms = (1000 * self._terms).tolist()
        return {
            "steps_measured": self.steps,
            "ms_by_rows": {str(rows): round(ms, 2) for rows, ms in zip(KNOTS[:-1], terms, strict=False)},
            "ms_per_row_and_1000_cells": round(1000 * terms[_ATTENTION], 3),
            f"ms_per_row_and_1000_cells_from_{TILE}_rows": round(1000 * terms[_TILED_ATTENTION], 3),
            "ms_per_row_of_logits": round(terms[_OUTPUT], 3),
        }


def _features(shape: Shape) -> Numbers:
    features = np.zeros(len(KNOTS) + 3)
    upper = min(max(bisect_left(KNOTS, shape.rows), 1), len(KNOTS) - 1)
    weight = (shape.rows - KNOTS[upper - 1]) / (KNOTS[upper] - KNOTS[upper - 1])
    features[upper - 1], features[upper] = 1 - weight, weight
    features[_ATTENTION if shape.rows < TILE else _TILED_ATTENTION] = shape.attention
    features[_OUTPUT] = shape.outputs
    return features
