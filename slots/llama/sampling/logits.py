"""Arithmetic on one row of logits."""

import numpy as np
from numpy.typing import NDArray

from slotwise.slots.request import Floats, LogprobResult

_GROUPS = 512
LOWEST = float(np.finfo(np.float32).min)  # JSON has no infinity


def contenders(logits: Floats, count: int) -> NDArray[np.intp]:
    """A few tokens, in order of id, among which are the `count` highest that are not banned.

    The maxima of `count` groups are `count` tokens, so the least of them is a safe threshold.
    Finding it takes two vectorised passes, several times quicker than a partial sort.
    """
    if count >= len(logits):
        return np.flatnonzero(logits >= LOWEST)
    if 2 * count <= _GROUPS <= len(logits):
        peaks = np.maximum.reduce(logits[: len(logits) // _GROUPS * _GROUPS].reshape(-1, _GROUPS))
    else:
        peaks = logits.copy()
    peaks.partition(-count)
    return (logits >= max(peaks.item(-count), LOWEST)).nonzero()[0]


def read(logits: Floats, tokens: tuple[int, ...], top: int) -> LogprobResult:
    peak = logits.max()
    log_total = peak + np.log(np.exp(logits - peak).sum())

    def logprobs(ids: NDArray[np.intp]) -> list[float]:
        return [float(value) for value in np.maximum(logits[ids] - log_total, LOWEST)]

    likeliest = contenders(logits, top) if top else np.arange(0)
    likeliest = likeliest[np.argsort(-logits[likeliest], kind="stable")[:top]]
    ranked = list(zip(likeliest.tolist(), logprobs(likeliest), strict=True))
    return LogprobResult(logprobs(np.array(tokens, np.intp)), ranked)
