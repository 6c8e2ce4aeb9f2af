"""The plain data that passes between the event loop and the engine thread."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.slots.request import Embed, Floats, LayerQuery, LogprobQuery, LogprobResult, Marks, SampledToken, Sampler
from slotwise.slots.tokens import Media, TokenCache

State = bytes | memoryview  # a sequence as the engine writes it out

COSTLY_READING = 0.005  # seconds; usual settings sample in a fraction of this

# A step archives a conversation's last four checkpoints if there is room, and further prefixes up to this many bytes.
_ARCHIVED_ANYWAY, _ARCHIVED_BYTES = 4, 256 << 20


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


@dataclass(frozen=True, slots=True, eq=False)
class Export:
    """Copy out the cells before position `end`."""

    sequence: int
    end: int
    archives: bool = False  # for the RAM and disk caches, so it is skipped if it is too large


@dataclass(frozen=True, slots=True, eq=False)
class Import:
    """Fill an empty sequence, up to position `end`, from an export."""

    sequence: int
    state: State
    end: int


@dataclass(frozen=True, slots=True)
class Wipe:
    """Overwrite every cell and state with zeros. All sequences are empty."""


Operation = Fork | Truncate | Unshare | Shift | Export | Import | Wipe


@dataclass(slots=True)
class Transferred:
    """Those of a step's exports and imports that succeeded."""

    exports: dict[Export, State] = field(default_factory=dict)
    imports: set[Import] = field(default_factory=set)
    room: float = math.inf  # the plan's `archive_room`

    def admits(self, export: Export, size: int) -> bool:
        """Whether one more export of this size may be made. Ask before copying anything."""
        sizes = [len(state) for made, state in self.exports.items() if made.archives]
        room = self.room if len(sizes) < _ARCHIVED_ANYWAY else min(self.room, _ARCHIVED_BYTES)
        return not export.archives or sum(sizes) + size <= room


@dataclass(frozen=True, slots=True)
class ModelDraft:
    """Have the draft model write up to `count` tokens after `history`."""

    history: Sequence[int]
    count: int


@dataclass(slots=True)
class Span:
    """One sequence's part of a batch: a run of text, or one image."""

    sequence: int
    position: int
    content: TokenCache
    queries: Sequence[LogprobQuery] = ()  # indexed from the start of the span
    sampler: Sampler | None = None  # samples after the last cell
    embed: Embed | None = None
    marks: Marks | None = None
    encoded: object = None  # what the backend made of a media span
    draft: Sequence[int] = ()  # computed after the content, and kept for as long as the sampler agrees with it
    model_draft: ModelDraft | None = None
    repeats: int = 0  # further decodes, each of the token just sampled; the same for every span of a plan
    end_tokens: frozenset[int] = frozenset()  # these end the repeats
    opening: Sequence[int] = ()  # tokens that the reply must start with, computed in the same step as the prompt
    layers: Sequence[LayerQuery] = ()  # indexed from the start of the span; some may have no rows in it

    @property
    def extra_cells(self) -> int:
        """KV cells reserved for the opening, drafts and repeats. Those that go unused are freed after the step."""
        if self.model_draft:
            return self.model_draft.count
        return len(self.opening) + len(self.draft) + self.repeats


@dataclass(frozen=True, slots=True)
class StepPlan:
    """Once it is made, neither thread changes it or its spans. The engine answers with a StepResult."""

    operations: list[Operation]
    spans: list[Span]
    adapters: tuple[float, ...] = ()
    interrupt: threading.Event | None = None  # the loop sets it when someone arrives or leaves, to end the repeats
    archive_room: float = math.inf  # bytes that the exports for the RAM and disk caches may take

    @property
    def interrupted(self) -> bool:
        return self.interrupt is not None and self.interrupt.is_set()


@dataclass(slots=True)
class SpanResult:
    query_results: Sequence[LogprobResult] = ()
    samples: list[SampledToken] = field(default_factory=list)
    error: Exception | None = None  # the cells were computed, but this request cannot go on
    drafted: int = 0
    accepted: int = 0  # how many of the samples are in the KV cache already, because this step also computed them
    reading_seconds: float = 0.0  # of processor time for sampling and logprobs, which the request's settings decide
    layer_sums: Sequence[Floats] = ()


@dataclass(slots=True)
class StepResult:
    spans: list[SpanResult]
    seconds: float = 0.0  # spent in the model, for all the decodes
    seconds_a_drafted_token: float = 0.0
    decodes: int = 1
    transferred: Transferred = field(default_factory=Transferred)


class NotFinite(Exception):
    """As a span's error: the model's output held infinity or NaN, which may be another sequence's doing."""


class StepError(Exception):
    """The engine refused or failed a step. The sequences of its spans are in an unknown state."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.transferred = Transferred()  # the step's operations came before the failure, and still hold


@dataclass(frozen=True, slots=True)
class Limits:
    cells: int  # KV cells in the whole pool
    window: int  # cells that one request may hold
    slots: int  # requests that generate at once
    lanes: int  # requests that score at once
    sequences: int  # ids in all; those beyond the slots and lanes hold idle prefixes
    batch: int  # cells in one step
    longest_span: int = 0  # a span that cannot be split may be this long, in a step of its own
    caches: bool = True  # False for an encoder such as BERT, which has no KV cache and so no prefix to reuse
    outputs: int = 128  # logprob queries in one step, each of which costs a row of logits
    rewinds: bool = True  # whether a sequence can be cut back to any prefix; a recurrent state cannot
    can_shift: bool = True
    rollback: int = 0  # if it cannot rewind: how many drafted tokens a sequence can still take back
    seats: int = 0  # if not 0, the engine has room for the states of only so many sequences
    spans: int = 256  # sequences in one step
    logit_rows: int = 0  # all the rows of a step that may give logits, if the engine has room for only so many
    efficient_rows: int = 0  # if not 0, a prompt is as quick in steps of so many rows as in larger ones

    @property
    def drafts(self) -> bool:
        return self.rewinds or self.rollback > 0


class Backend(Protocol):
    @property
    def limits(self) -> Limits: ...

    def run(self, plan: StepPlan) -> StepResult:
        """Apply the operations in order, then compute the spans. Called on the engine thread."""

    def encode(self, media: Media) -> object:
        """Prepare a media span for computing. Called on a thread of its own, beside the steps."""


def pass_opening(sampler: Sampler, any_logits: Floats, result: SpanResult) -> None:
    """Move the sampler past a span's opening."""
    result.samples += sampler.sample(any_logits)
    result.accepted = len(result.samples)


def sample_through(sampler: Sampler, draft: Sequence[int], logits: Callable[[int], Floats], result: SpanResult) -> None:
    """Sample row after row for as long as the choice is the drafted token.

    The sampler sees the same logits in the same order as without a draft, so it makes the same choices.
    """
    result.drafted = len(draft)
    for row in range(len(draft) + 1):
        samples = sampler.sample(logits(row))
        result.samples += samples
        if row == len(draft) or samples[0].token != draft[row]:
            return
        result.accepted += 1
        if len(samples) > 1:  # forced text follows, and has no rows yet
            return


def repeat(plan: StepPlan, step: StepResult, decode: Callable[[list[int]], StepResult]) -> None:
    """Go on decoding plain streams without a return to the loop, which costs a tenth of a small model's step."""
    latest = step.spans
    while step.decodes <= plan.spans[0].repeats and not plan.interrupted:
        tokens = []
        for span, result in zip(plan.spans, latest, strict=True):
            if result.error or len(result.samples) != 1 or result.samples[0].token in span.end_tokens:
                return
            if result.reading_seconds > COSTLY_READING:
                return
            tokens.append(result.samples[0].token)
        more = decode(tokens)
        latest = more.spans
        step.decodes += 1
        step.seconds += more.seconds
        for result, addition in zip(step.spans, latest, strict=True):
            result.accepted += 1
            result.samples += addition.samples
            result.error = addition.error
            result.reading_seconds += addition.reading_seconds
