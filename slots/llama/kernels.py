"""Chooses between the engine's two CPU matrix kernels for steps of a few rows.

From two rows on, the engine multiplies in blocks. For two or three, its row-by-row kernel can be the quicker,
depending on the weights and the processor, so each is tried against the other while serving.
"""

import ctypes
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slotwise.slots.llama.native import has_gpu, lib, quick

_GET_SCHEDULER = "_ZNK13llama_context9get_schedEv"  # it has no C linkage, so a build may lack it
_SET_BY_ROW = "ggml_backend_cpu_set_use_ref"

_CONTESTED_ROWS = (2, 3)
_REMEMBERED_TRIALS = 8
_TRIAL_EVERY = 32  # steps, once there have been enough trials
_COMPARABLE_SECONDS = 0.5  # steps further apart than this differ in more than their kernel
_LARGEST_LEAD = 0.4  # beyond this a step was probably interrupted


@dataclass(slots=True)
class _Contest:
    lead: float = 0.0  # of the row-by-row kernel, as the logarithm of a speed ratio
    trials: int = 0
    untried: int = 0  # steps since the last trial
    seconds: float = 0.0  # of the latest step
    ended: float = -math.inf


class KernelChoice:
    def __init__(self, use_by_row: Callable[[bool], None], clock: Callable[[], float] = time.perf_counter) -> None:
        self._use_by_row = use_by_row
        self._clock = clock
        self._contests = {rows: _Contest() for rows in _CONTESTED_ROWS}

    def run(self, rows: int, decode: Callable[[], None]) -> None:
        contest = self._contests.get(rows)
        if contest is None:
            decode()
            return
        started = self._clock()
        due = contest.untried >= (1 if contest.trials < _REMEMBERED_TRIALS else _TRIAL_EVERY)
        trial = due and started - contest.ended < _COMPARABLE_SECONDS
        by_row = (contest.lead > 0) != trial
        self._use_by_row(by_row)
        try:
            decode()
        finally:
            self._use_by_row(False)
        contest.ended = self._clock()
        seconds = max(contest.ended - started, 1e-9)
        contest.untried = 0 if trial else contest.untried + 1
        if trial:
            lead = math.log(contest.seconds / seconds) * (1 if by_row else -1)
            contest.trials += 1
            weight = 1 / min(contest.trials, _REMEMBERED_TRIALS)
            contest.lead += weight * (min(max(lead, -_LARGEST_LEAD), _LARGEST_LEAD) - contest.lead)
        contest.seconds = seconds


def kernel_switch(context: Any) -> Callable[[bool], None] | None:
    """What selects the row-by-row kernel, where the context computes on the CPU and the build allows it."""
    if has_gpu() or not (hasattr(lib._lib, _GET_SCHEDULER) and hasattr(lib._lib, _SET_BY_ROW)):
        return None
    pointer = ctypes.c_void_p
    scheduler = quick(_GET_SCHEDULER, pointer, pointer)(context)
    count = quick("ggml_backend_sched_get_n_backends", ctypes.c_int, pointer)(scheduler)
    cpu = quick("ggml_backend_sched_get_backend", pointer, pointer, ctypes.c_int)(scheduler, count - 1)  # always last
    switch = quick(_SET_BY_ROW, None, pointer, ctypes.c_bool)
    return lambda by_row: switch(cpu, by_row)
