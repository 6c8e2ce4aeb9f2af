"""Ridge regression on standardised rows, with its penalty chosen by leave-one-out error."""

import numpy as np
from numpy.typing import NDArray

from slotwise.server.tasks.decide.correction import Matrix

Rows = NDArray[np.floating]

_PENALTIES = (0.1, 0.3, 1.0, 3.0)  # for rows that are scaled to a length of about 1
_INTERCEPT = 3.0  # a constant column this large is hardly penalised
_LEAST_SPREAD = 0.1  # of the mean spread, or a column that is nearly constant would be all noise


class Ridge:
    """Predicts how far each column of the targets lies from its mean."""

    def __init__(self, rows: Rows, targets: Matrix) -> None:
        self._centre, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        self._scale = (spread + _LEAST_SPREAD * spread.mean() + 1e-6) * np.sqrt(rows.shape[1])
        inputs = self._inputs(rows)
        vectors, squares = _left_singular(inputs)
        projected = vectors.T @ targets

        def residuals(penalty: float) -> tuple[Matrix, Matrix]:
            """Of the fit to every row, and of the fits that each leave one out, which follow from it."""
            kept = squares / (squares + penalty)
            errors = targets - vectors @ (kept[:, None] * projected)
            return errors, errors / (1 - np.square(vectors) @ kept)[:, None]

        penalty = min(_PENALTIES, key=lambda penalty: np.square(residuals(penalty)[1]).sum())
        errors, held_out_errors = residuals(penalty)
        self._weights, self._mean = inputs.T @ errors / penalty, targets.mean(axis=0)
        others_mean = (targets.sum(axis=0) - targets) / max(1, len(targets) - 1)
        self.left_out: Matrix = targets - held_out_errors - others_mean  # each row, as the other rows predict it

    def __call__(self, rows: Rows) -> Matrix:
        predicted: Matrix = self._inputs(rows) @ self._weights - self._mean
        return predicted

    def _inputs(self, rows: Rows) -> Matrix:
        scaled = (rows - self._centre) / self._scale
        # A state far from every example would otherwise get the surest answer.
        scaled /= np.linalg.norm(scaled, axis=1, keepdims=True).clip(min=1)
        return np.column_stack([scaled, np.full(len(rows), _INTERCEPT)])


def _left_singular(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """The vectors and their squared values, by way of the smaller Gram matrix: several times quicker than an SVD."""
    if len(matrix) <= matrix.shape[1]:
        squares, vectors = np.linalg.eigh(matrix @ matrix.T)
        return vectors, squares.clip(min=0)
    squares, right = np.linalg.eigh(matrix.T @ matrix)
    kept = squares > 1e-9
    return matrix @ right[:, kept] / np.sqrt(squares[kept]), squares[kept]
