"""Counts cells exactly as the engine does, so that no batch is sent that cannot fit."""

from array import array

import numpy as np
from numpy.typing import NDArray


class Ledger:
    """Reference counts for the pool's cells. A cell is pinned while a running request holds it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.pinned = 0
        self._free = array("i", range(size))
        self._owners = np.zeros(size, np.int16)
        self._pins = np.zeros(size, np.int16)

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self, count: int) -> "array[int]":
        """Fresh cells for a running request."""
        assert 0 < count <= len(self._free)
        cells = self._free[-count:]
        del self._free[-count:]
        index = cells[0] if count == 1 else _index(cells)
        self._owners[index] = self._pins[index] = 1
        self.pinned += count
        return cells

    def share(self, cells: "array[int]", pin: bool) -> None:
        index = _index(cells)
        self._owners[index] += 1
        if pin:
            self.pinned += self.count_unpinned(cells)
            self._pins[index] += 1

    def release(self, cells: "array[int]", pinned: bool) -> None:
        if pinned:
            self.unpin(cells)
        index = _index(cells)
        self._owners[index] -= 1
        self._free.frombytes(index[self._owners[index] == 0].tobytes())

    def unpin(self, cells: "array[int]") -> None:
        self._pins[_index(cells)] -= 1
        self.pinned -= self.count_unpinned(cells)

    def count_unpinned(self, cells: "array[int]") -> int:
        return int(np.count_nonzero(self._pins[_index(cells)] == 0))

    def count_shared(self, cells: "array[int]") -> int:
        return int(np.count_nonzero(self._owners[_index(cells)] > 1))


def _index(cells: "array[int]") -> NDArray[np.int32]:
    return np.array(cells, np.int32)
