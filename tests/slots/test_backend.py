"""Operations on the real engine's cells."""

import numpy as np
import pytest

from slotwise.slots.llama.backend import LlamaBackend
from slotwise.slots.llama.context import ContextOptions
from slotwise.slots.llama.model import Model, ModelOptions
from slotwise.slots.request import Probe
from slotwise.slots.step import Fork, Regroup, Span, StepPlan
from slotwise.slots.tokens import TokenCache

STREAMS = range(3)


@pytest.mark.parametrize("cells", ["f32", "q8_0"])
def test_regrouping_changes_no_logit_and_takes_no_cell_from_a_full_pool(tiny_model_path, cells):
    model = Model(tiny_model_path, ModelOptions())

    def last_logprobs(operations):
        backend = LlamaBackend(model, ContextOptions(size=256, key_type=cells, value_type=cells))
        backend.run(StepPlan([], [Span(0, 0, TokenCache(range(10, 203)))]))
        backend.run(StepPlan([Fork(0, stream, 193) for stream in STREAMS[1:]], []))
        for position in range(193, 214):  # the last step takes the last three cells
            spans = [Span(n, position, TokenCache([position - 50 * n]), [Probe(0, (5, 6, 7))]) for n in STREAMS]
            step = backend.run(StepPlan(operations if position == 213 else [], spans))
        backend.close()
        return np.array([span.readings[0].values for span in step.spans])

    plain, regrouped = last_logprobs([]), last_logprobs([Regroup(((2, 193), (0, 200), (1, 195)))])
    model.close()
    assert regrouped == pytest.approx(plain, abs=1e-3)
    assert np.abs(plain[0] - plain[1]).max() > 0.01
