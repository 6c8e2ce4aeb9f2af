"""Learns a question from the features of its examples.

Each source of features gets a ridge classifier. A logistic regression on their leave-one-out predictions then weighs
them against each other and against the model's own option scores, which also calibrates the result (stacking).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from slotwise.server.tasks.decide.correction import Labels, Matrix, softmax
from slotwise.server.tasks.decide.ridge import Ridge, Rows
from slotwise.slots.abandonment import stop_if_abandoned

SCORES = "option_scores"  # the source that is the untaught answer's log-probabilities

_FOLDS = 10
_MANY_EXAMPLES, _FOLDS_FOR_MANY = 1000, 3
_NEIGHBOURS = 3
_NEWTON_STEPS = 30
# Priors, as a mean and a standard deviation. With few examples, they keep the answer near the untaught one.
_SCORES_WEIGHT = (0.9, 0.4)
_RIDGE_WEIGHTS = (2.5, 2.0)  # the mean is of their sum
_BIAS_DEVIATION = 0.06  # times the root of the examples: a handful of corrections says nothing of how common a label is


@dataclass(frozen=True, slots=True)
class TrainingSet:
    """The examples' rows come first. Stock rows may follow, which have no option scores and are never held out."""

    rows: Mapping[str, Rows]  # by source
    labels: Labels
    examples: int
    options: int
    ordered: bool = False  # the options are levels, so a neighbouring one is nearly right

    def without(self, held: NDArray[np.intp]) -> "TrainingSet":
        rows = {source: np.delete(rows, held, axis=0) for source, rows in self.rows.items()}
        return replace(self, rows=rows, labels=np.delete(self.labels, held), examples=self.examples - len(held))


class Classifier:
    """Probabilities from rows of features."""

    def __init__(self, training: TrainingSet) -> None:
        count, options, labels = training.examples, training.options, training.labels
        gaps = np.subtract.outer(labels, np.arange(options))
        targets = np.exp(-np.square(gaps) / 2) if training.ordered else (gaps == 0).astype(float)
        hidden = [source for source in training.rows if source != SCORES] or [SCORES]  # a decision model has no other
        self._ridges = {source: Ridge(training.rows[source], targets) for source in hidden}
        terms = [_damped(ridge.left_out[:count]) for ridge in self._ridges.values()]
        priors = [(_RIDGE_WEIGHTS[0] / len(terms), _RIDGE_WEIGHTS[1])] * len(terms)
        self._scored = SCORES in training.rows
        if self._scored:
            terms.append(training.rows[SCORES].astype(float))
            priors.append(_SCORES_WEIGHT)
        priors += [(0, min(1, _BIAS_DEVIATION * np.sqrt(count)))] * options
        stacked = np.stack(terms, axis=-1)
        self._weights, self._bias = _logistic(stacked, labels[:count], np.array(priors))
        swings = self._weights * stacked.std(axis=1).mean(axis=0)
        self.shares = dict.fromkeys(training.rows, 0.0)  # of the differences between the options' logits
        for source, swing in zip([*hidden, SCORES], swings, strict=False):
            self.shares[source] += float(swing / max(swings.sum(), 1e-12))

    def __call__(self, rows: Mapping[str, Rows]) -> Matrix:
        terms = [_damped(ridge(rows[source])) for source, ridge in self._ridges.items()]
        if self._scored:
            terms.append(rows[SCORES].astype(float))
        return softmax(np.stack(terms, axis=-1) @ self._weights + self._bias)


class Neighbourhood:
    """Tells how far a state lies from its nearest examples, as a rank among the examples' own such distances."""

    def __init__(self, rows: Rows) -> None:
        self._directions = self._unit(rows)
        likeness = self._directions @ self._directions.T
        np.fill_diagonal(likeness, -1)
        self._distances = self._distance(likeness)

    def unfamiliarity(self, row: Rows | None = None) -> list[float]:
        """With no row, each example's among the others."""
        distances = self._distances if row is None else self._distance(self._unit(row[None]) @ self._directions.T)
        ranks = np.searchsorted(np.sort(self._distances), distances)
        return [round(rank / len(self._distances), 4) for rank in ranks.tolist()]

    @staticmethod
    def _unit(rows: Rows) -> Rows:
        rows = rows.astype(np.float32)
        unit: Rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
        return unit

    @staticmethod
    def _distance(likeness: Rows) -> Rows:
        distance: Rows = 1 - np.partition(likeness, -_NEIGHBOURS)[:, -_NEIGHBOURS:].mean(axis=1)
        return distance


@dataclass(frozen=True, slots=True)
class Learner:
    training: TrainingSet
    classifier: Classifier
    neighbourhood: Neighbourhood | None

    @classmethod
    def fit(cls, training: TrainingSet, topic: str | None) -> "Learner":
        """`topic` is the source that best tells what a state is about."""
        rows = training.rows[topic][: training.examples] if topic and training.examples > _NEIGHBOURS else None
        return cls(training, Classifier(training), None if rows is None else Neighbourhood(rows))

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        return sum(2 * rows.nbytes + 8 * rows.shape[1] * self.training.options for rows in self.training.rows.values())

    def held_out(self) -> Matrix:
        """Each example's probabilities, from a classifier that was fitted from the start without it."""
        training, count = self.training, self.training.examples
        found = np.zeros((count, training.options))
        if count == 1:  # without it, the model is untaught
            return softmax(found + training.rows.get(SCORES, 0))
        folds = min(count, _FOLDS if count <= _MANY_EXAMPLES else _FOLDS_FOR_MANY)
        by_label = np.argsort(training.labels[:count], kind="stable")
        for held in (by_label[fold::folds] for fold in range(folds)):
            stop_if_abandoned()
            found[held] = Classifier(training.without(held))(
                {source: rows[held] for source, rows in training.rows.items()}
            )
        return found


def _damped(predictions: Matrix) -> Matrix:
    """Among many options, a ridge's largest predictions are not as much surer as they are larger."""
    damped: Matrix = np.arcsinh(predictions * np.sqrt(predictions.shape[1]))
    return damped


def _logistic(terms: Matrix, labels: Labels, priors: Matrix) -> tuple[Matrix, Matrix]:
    """A weight for each term, none below zero, and a bias for each option: the likeliest, by Newton's method.

    `terms` is indexed by example, option and term. `priors` has a row for each weight, and then for each bias.
    """
    (_, options, count), means, precisions = terms.shape, priors[:, 0], priors[:, 1] ** -2
    wanted, least = np.eye(options)[labels], np.repeat([0, -np.inf], [count, options])

    def shares_and_loss(values: Matrix) -> tuple[Matrix, float]:
        shares = softmax(terms @ values[:count] + values[count:])
        return shares, precisions @ np.square(values - means) / 2 - np.log(shares[wanted > 0] + 1e-300).sum()

    values, (shares, loss) = means, shares_and_loss(means)
    for _ in range(_NEWTON_STEPS):
        errors = shares - wanted
        gradient = np.append(np.tensordot(errors, terms), errors.sum(axis=0)) + precisions * (values - means)
        centred = terms - (shares[:, None] @ terms)
        weighted = centred * shares[..., None]
        hessian = np.diag(precisions) + np.block(
            [
                [np.tensordot(centred, weighted, ((0, 1), (0, 1))), weighted.sum(axis=0).T],
                [weighted.sum(axis=0), np.diag(shares.sum(axis=0)) - shares.T @ shares],
            ]
        )
        free, step = (values > least) | (gradient < 0), np.zeros_like(values)
        step[free] = np.linalg.solve(hessian[free][:, free], gradient[free])
        for length in 0.5 ** np.arange(20):
            tried = np.maximum(values - length * step, least)
            shares, new_loss = shares_and_loss(tried)
            if new_loss <= loss:
                break
        values, loss, gain = tried, new_loss, loss - new_loss
        if gain < 1e-4:
            break
    return values[:count], values[count:]
