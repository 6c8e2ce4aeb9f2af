"""Decides when a draft model that has fallen behind a slot is worth bringing up to date."""

from slotwise.slots.cost import TILE, CostCurve, Shape
from slotwise.slots.job import Job
from slotwise.slots.tokens import TokenCache

_IN_STEP = 2  # an up-to-date draft model still lacks this many of the newest tokens


class CatchUp:
    """The draft model reads a prompt only once the drafts that it missed would have saved as long as reading takes."""

    def __init__(self, curve: CostCurve) -> None:
        self._curve = curve
        self._read: dict[int, TokenCache] = {}  # by sequence
        self._forgone: dict[Job, float] = {}  # seconds

    def is_due(self, job: Job, sequence: int, saving: float, seconds_a_token: float) -> bool:
        known = job.tokens.common_prefix(self._read.get(sequence) or TokenCache(), len(job.tokens))
        lacking = len(job.tokens) - known - _IN_STEP
        # Reading is quicker than writing by about as much as in the main model.
        reading = self._curve.seconds(Shape(TILE, 0, 0)) / TILE / self._curve.seconds(Shape(1, 0, 1))
        self._forgone[job] = self._forgone.get(job, 0.0) + saving
        return self._forgone[job] >= lacking * reading * seconds_a_token

    def note_read(self, job: Job, sequence: int, tokens: TokenCache) -> None:
        self._read[sequence] = tokens
        self.forget(job)

    def forget(self, job: Job) -> None:
        self._forgone.pop(job, None)
