"""Fits a correction to a question's probabilities, and measures how well probabilities match outcomes.

A correction is a linear map of the log-probabilities: a temperature, a bias for each option, and weights
between options (Dirichlet calibration). The last two are shrunk as far as cross-validation finds best.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Labels = NDArray[np.intp]

FOLDS = 5
_BINS = 10
_FLOOR = 1e-30
_STEPS = 300
_MIXING_PENALTIES = (np.inf, 30.0, 10.0, 3.0, 1.0)  # the simplest model first, since it wins ties
_BIAS_PENALTY = 0.1
_SCALE_PENALTY = 0.1  # keeps the temperature above zero when the examples are all answered correctly


@dataclass(frozen=True, slots=True)
class Correction:
    weights: Matrix  # a row for each option read, a column for each option written
    bias: Matrix

    def apply(self, probabilities: Matrix) -> Matrix:
        return softmax(_centred_logs(probabilities) @ self.weights + self.bias)


@dataclass(frozen=True, slots=True)
class Bin:
    low: float
    high: float
    rows: int
    confidence: float
    accuracy: float


def softmax(scores: Matrix) -> Matrix:
    shares: Matrix = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares /= shares.sum(axis=-1, keepdims=True)
    return shares


def fit(probabilities: Matrix, labels: Labels) -> Correction:
    """`probabilities` has a row for each example, and `labels` the right column of each."""

    def held_out_loss(penalty: float) -> float:
        loss = 0.0
        for held in _folds(labels):
            corrected = _fit(probabilities[~held], labels[~held], penalty).apply(probabilities[held])
            loss -= np.log(corrected[np.arange(len(corrected)), labels[held]] + _FLOOR).sum()
        return loss

    # Between two options there is one degree of freedom, and nothing to mix.
    penalty = min(_MIXING_PENALTIES, key=held_out_loss) if probabilities.shape[1] > 2 else np.inf
    return _fit(probabilities, labels, penalty)


def held_out(probabilities: Matrix, labels: Labels) -> Matrix:
    """Each row as corrected by a fit that never saw it."""
    corrected = np.empty_like(probabilities)
    for held in _folds(labels):
        corrected[held] = fit(probabilities[~held], labels[~held]).apply(probabilities[held])
    return corrected


def accuracy(probabilities: Matrix, labels: Labels) -> float:
    return float(np.mean(probabilities.argmax(axis=1) == labels))


def reliability(probabilities: Matrix, labels: Labels) -> list[Bin]:
    """The rows, grouped by the probability of their likeliest option."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    places = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    groups = {int(place): places == place for place in np.unique(places)}
    return [
        Bin(place / _BINS, (place + 1) / _BINS, int(rows.sum()), confidence[rows].mean(), right[rows].mean())
        for place, rows in groups.items()
    ]


def calibration_error(probabilities: Matrix, labels: Labels) -> float:
    """The expected gap between the likeliest option's probability and how often it is right (ECE)."""
    gaps = sum(bin.rows * abs(bin.confidence - bin.accuracy) for bin in reliability(probabilities, labels))
    return float(gaps / len(labels))


def _centred_logs(probabilities: Matrix) -> Matrix:
    logs: Matrix = np.log(probabilities + _FLOOR)
    logs -= logs.mean(axis=-1, keepdims=True)
    return logs


def _folds(labels: Labels) -> list[NDArray[np.bool_]]:
    """Masks that deal each label's rows out evenly."""
    fold = np.argsort(np.argsort(labels, kind="stable")) % FOLDS
    return [fold == index for index in range(min(FOLDS, len(labels)))]


def _fit(probabilities: Matrix, labels: Labels, mixing_penalty: float) -> Correction:
    """Penalised maximum likelihood, by accelerated gradient descent on standardised inputs."""
    rows, options = probabilities.shape
    logs = _centred_logs(probabilities)
    mean = logs.mean(axis=0)
    spread = max(float((logs - mean).std()), 1e-3)
    x, wanted, identity = (logs - mean) / spread, np.eye(options)[labels], np.eye(options)
    # The parameters are one vector: the scale, the biases, the mixing weights. Each has a step that is safe for it.
    sizes = [1, options, options * options]
    penalties = np.repeat([_SCALE_PENALTY, _BIAS_PENALTY, mixing_penalty], sizes)
    curvatures = [np.square(x).sum(), rows, np.linalg.norm(x, 2) ** 2]
    steps = np.repeat([1 / (1.5 * curvature + 1) for curvature in curvatures], sizes)

    def unpack(parameters: Matrix) -> tuple[Matrix, Matrix]:
        mixing = parameters[1 + options :].reshape(options, options)
        return parameters[0] * identity + mixing, parameters[1 : 1 + options]

    current = ahead = np.zeros(sum(sizes))
    for step in range(_STEPS):
        weights, bias = unpack(ahead)
        errors = softmax(x @ weights + bias) - wanted
        by_weight = x.T @ errors
        gradient = np.concatenate([[by_weight.trace()], errors.sum(axis=0), by_weight.ravel()])
        previous, current = current, (ahead - steps * gradient) / (1 + steps * penalties)
        ahead = current + step / (step + 3) * (current - previous)
    weights, bias = unpack(current)
    return Correction(weights / spread, bias - mean @ weights / spread)
