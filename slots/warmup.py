"""Pages the weights in, and takes the cost curve's first measurements."""

import time

from slotwise.slots.cost import TILE, CostCurve, Shape
from slotwise.slots.request import Embed, LogprobQuery
from slotwise.slots.step import Backend, Span, StepPlan, Truncate
from slotwise.slots.threads import on_passing_thread
from slotwise.slots.tokens import TokenCache

_ROWS = (1, 8, 1, 32, 4, 16, 2, TILE)  # the most telling first
_SECONDS = 0.2  # serving teaches the rest


def warm_up(backend: Backend, generates: bool, embeds: bool) -> CostCurve:
    return on_passing_thread(lambda: _first_steps(backend, generates, embeds))


def _first_steps(backend: Backend, generates: bool, embeds: bool) -> CostCurve:
    curve = CostCurve()

    def step(rows: int) -> None:
        outputs = rows if rows <= 16 else 1
        queries = [LogprobQuery(index, ()) for index in range(rows - outputs, rows)]
        span = Span(0, 0, TokenCache([0] * rows), queries, embed=Embed() if embeds else None)
        seconds = backend.run(StepPlan([], [span])).seconds
        backend.run(StepPlan([Truncate(0, 0)], []))
        if deadline:
            curve.observe(Shape(rows, rows * rows / 2, outputs), seconds)

    deadline = 0.0
    step(2)  # some decision heads abort on a single token
    deadline = time.perf_counter() + _SECONDS
    for rows in _ROWS if generates else ():
        if rows <= backend.limits.batch and time.perf_counter() < deadline:
            step(rows)
    curve.distrust()
    return curve
