"""The choice between the engine's two matrix kernels."""

from random import Random

import numpy as np
import pytest

from slotwise.slots.llama.backend import LlamaBackend
from slotwise.slots.llama.context import ContextOptions
from slotwise.slots.llama.kernels import KernelChoice
from slotwise.slots.llama.model import Model, ModelOptions
from slotwise.slots.request import Probe
from slotwise.slots.step import Span, StepPlan, Truncate
from slotwise.slots.tokens import TokenCache


class Machine:
    def __init__(self):
        self.now, self.by_row, self.random = 0.0, False, Random(0)
        self.choice = KernelChoice(lambda by_row: setattr(self, "by_row", by_row), lambda: self.now)

    def share_by_row(self, rows, by_row_seconds, steps=400, gap=0.0):
        used = []

        def decode():
            used.append(self.by_row)
            self.now += (by_row_seconds if self.by_row else 0.02) * self.random.uniform(0.9, 1.1)

        for _ in range(steps):
            self.choice.run(rows, decode)
            self.now += gap
            assert not self.by_row  # images and marked cells are decoded elsewhere
        return np.mean(used[steps // 2 :])


def test_each_number_of_rows_gets_its_quicker_kernel_and_a_change_is_noticed():
    machine = Machine()
    assert machine.share_by_row(2, 0.024) < 0.05
    assert machine.share_by_row(3, 0.016) > 0.95
    assert machine.share_by_row(2, 0.016, steps=800) > 0.95


@pytest.mark.parametrize(("rows", "gap"), [(1, 0), (4, 0), (512, 0), (2, 5)])
def test_other_steps_are_never_tried(rows, gap):
    assert Machine().share_by_row(rows, 0.001, gap=gap) == 0


@pytest.mark.parametrize(("tunes", "roundings"), [(True, 2), (False, 1)])
def test_the_engine_really_switches_and_only_rounding_differs(exact_model_path, tunes, roundings, monkeypatch):
    monkeypatch.setattr("slotwise.slots.llama.kernels._COMPARABLE_SECONDS", 1e6)
    model = Model(exact_model_path, ModelOptions())
    backend = LlamaBackend(model, ContextOptions(size=256, tunes_kernels=tunes))
    span = Span(0, 0, TokenCache([504, 3575, 282]), [Probe(2, tuple(range(200, 260)))])
    seen = {tuple(backend.run(StepPlan([Truncate(0, 0)], [span])).spans[0].readings[0].values) for _ in range(4)}
    backend.close()
    model.close()
    assert len(seen) == roundings
    assert np.ptp(np.array(list(seen)), axis=0).max() < 0.1
