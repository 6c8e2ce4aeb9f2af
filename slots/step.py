"""The plain data that passes between the event loop and the engine thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.slots.request import Embed, Floats, Marks, Pick, Probe, Reading, Sampler
from slotwise.slots.tokens import Media, TokenCache

State = bytes | memoryview  # a sequence as the engine writes it out


@dataclass(frozen=True, slots=True)
class Fork:
    """Give the empty `target` a share in the cells of `source` before position `end`."""

    source: int
    target: int
    end: int


@dataclass(frozen=True, slots=True)
class Truncate:
    """Release the cells from position `start` on."""

    sequence: int
    start: int


@dataclass(frozen=True, slots=True)
class Unshare:
    """Replace the sequence's cells by private copies."""

    sequence: int


@dataclass(frozen=True, slots=True)
class Shift:
    """Release positions `start` to `end`, and move the rest down to close the gap."""

    sequence: int
    start: int
    end: int


@dataclass(slots=True, eq=False)
class Export:
    """Copy out the cells before position `end`. The engine fills in `state`."""

    sequence: int
    end: int
    state: State = b""


@dataclass(slots=True, eq=False)
class Import:
    """Fill an empty sequence, up to position `end`, from an export. The engine says whether it could."""

    sequence: int
    state: State
    end: int
    loaded: bool = False


Operation = Fork | Truncate | Unshare | Shift | Export | Import


@dataclass(frozen=True, slots=True)
class ModelDraft:
    """Have the draft model write up to `count` tokens after `history`."""

    history: Sequence[int]
    count: int


@dataclass(slots=True)
class Span:
    """Cells to compute: a run of text, or one media span."""

    sequence: int
    position: int
    content: TokenCache
    probes: Sequence[Probe] = ()  # indexed from the start of the span
    sampler: Sampler | None = None  # samples after the last cell
    embed: Embed | None = None
    marks: Marks | None = None
    encoded: object = None  # what the backend made of a media span
    draft: Sequence[int] = ()  # computed after the content, and kept for as long as the sampler agrees with it
    model_draft: ModelDraft | None = None
    repeats: int = 0  # further decodes, each of the token just sampled; the same for every span of a plan
    end_tokens: frozenset[int] = frozenset()  # these end the repeats
    opening: Sequence[int] = ()  # the reply's, computed straight after the prompt; only its last row has logits

    @property
    def extra_cells(self) -> int:
        """Booked beyond the content, and given back if they go unused."""
        if self.model_draft:
            return self.model_draft.count
        return len(self.opening) + len(self.draft) + self.repeats


@dataclass(slots=True)
class StepPlan:
    operations: list[Operation]
    spans: list[Span]
    adapters: tuple[float, ...] = ()
    interrupted: bool = False  # set by the loop when someone arrives or leaves, to end the repeats


@dataclass(slots=True)
class SpanResult:
    readings: Sequence[Reading] = ()
    picks: list[Pick] = field(default_factory=list)
    error: Exception | None = None  # the cells were computed, but this request cannot go on
    drafted: int = 0
    accepted: int = 0  # so many of the picks were opening, drafted or repeated, and have their cells already


@dataclass(slots=True)
class StepResult:
    spans: list[SpanResult]
    seconds: float = 0.0  # that the model took over the spans
    seconds_a_drafted_token: float = 0.0
    decodes: int = 1


class StepError(Exception):
    """The engine refused or failed a step. The sequences of its spans are in an unknown state."""


@dataclass(frozen=True, slots=True)
class Limits:
    cells: int  # in the whole pool
    window: int  # cells that one request may hold
    slots: int  # requests that generate at once
    lanes: int  # requests that score at once
    sequences: int  # ids in all; those beyond the slots and lanes hold idle prefixes
    batch: int  # cells in one step
    longest_span: int = 0  # a span that cannot be split may be this long, in a step of its own
    caches: bool = True  # a model that reads both ways sees each prompt whole, and leaves nothing to reuse
    outputs: int = 128  # probes in one step, each of which costs a row of logits
    rewinds: bool = True  # whether any prefix of a sequence is usable, or only the whole of it
    can_shift: bool = True


class Backend(Protocol):
    @property
    def limits(self) -> Limits: ...

    def run(self, plan: StepPlan) -> StepResult:
        """Apply the operations in order, then compute the spans. Called on the engine thread."""

    def encode(self, media: Media) -> object:
        """Prepare a media span for computing. Called on a thread of its own, beside the steps."""


def pass_opening(sampler: Sampler, any_logits: Floats, result: SpanResult) -> None:
    """Move the sampler past a span's opening."""
    result.picks += sampler.sample(any_logits)
    result.accepted = len(result.picks)


def sample_through(sampler: Sampler, draft: Sequence[int], logits: Callable[[int], Floats], result: SpanResult) -> None:
    """Sample row after row for as long as the choice is the drafted token.

    The sampler sees the same logits in the same order as without a draft, so it makes the same choices.
    """
    result.drafted = len(draft)
    for row in range(len(draft) + 1):
        picks = sampler.sample(logits(row))
        result.picks += picks
        if row == len(draft) or picks[0].token != draft[row]:
            return
        result.accepted += 1
        if len(picks) > 1:  # forced text follows, and has no rows yet
            return


def repeat(plan: StepPlan, step: StepResult, decode: Callable[[list[int]], StepResult]) -> None:
    """Go on decoding plain streams without a return to the loop, which costs a tenth of a small model's step."""
    latest = step.spans
    while step.decodes <= plan.spans[0].repeats and not plan.interrupted:
        tokens = []
        for span, result in zip(plan.spans, latest, strict=True):
            if result.error or len(result.picks) != 1 or result.picks[0].token in span.end_tokens:
                return
            tokens.append(result.picks[0].token)
        more = decode(tokens)
        latest = more.spans
        step.decodes += 1
        step.seconds += more.seconds
        for result, addition in zip(step.spans, latest, strict=True):
            result.accepted += 1
            result.picks += addition.picks
            result.error = addition.error
