"""The engine's array of candidate tokens, over memory that numpy can fill."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from slotwise.slots.llama.binding.native import quick
from slotwise.slots.request import Floats

_ENTRY = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class _Header(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    )


_apply = quick("llama_sampler_apply", None, ctypes.c_void_p, ctypes.c_void_p)


class Candidates:
    """Made once and refilled: a step leaves the processor's caches cold, and then every call is slow."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._table = np.zeros(capacity, _ENTRY)
        self._ids, self._logits = self._table["id"], self._table["logit"]
        self._words = self._table.view(np.int32).data
        self._header = _Header(self._table.ctypes.data)
        self._address = ctypes.addressof(self._header)

    def choose(self, chain: int, ids: NDArray[np.intp], logits: Floats) -> int | None:
        """The token that the chain picks, if it leaves any."""
        header, count = self._header, len(ids)
        self._ids[:count], self._logits[:count] = ids, logits
        header.size, header.selected, header.sorted = count, -1, False
        _apply(chain, self._address)
        selected: int = header.selected
        return self._words[3 * selected] if 0 <= selected < count else None

    def survivors(self, top: int) -> tuple[float, list[tuple[int, float]]]:
        """The probability of the latest choice, and the likeliest tokens that it was drawn from, with theirs."""
        table = self._table[: self._header.size]
        likeliest = table[np.argsort(-table["p"], kind="stable")[:top]]
        ranked = [(token, p) for token, _, p in likeliest.tolist() if p > 0]
        return float(table["p"][self._header.selected]), ranked
