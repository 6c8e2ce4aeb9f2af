"""A reply as the generate task hands it out: piece by piece, or whole."""

from collections.abc import Sequence
from dataclasses import dataclass

from slotwise.server.conversation import ToolCall
from slotwise.server.parsers.parts import CallArguments, CallStart, Part, Reasoning, Text
from slotwise.slots.request import Finished, LogprobResult, Prefilled, Progress, SampledToken


@dataclass(frozen=True, slots=True)
class Delta:
    """More of choice `index`. Its samples may run ahead of its parts, while text that could be a marker is held."""

    index: int
    parts: list[Part]
    samples: list[SampledToken]

    @property
    def text(self) -> str:
        """The answer's text, without reasoning or tool calls."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))


Event = Progress | Prefilled | Delta | Finished


@dataclass(slots=True)
class Reply:
    """One choice, whole."""

    finished: Finished
    text: str
    samples: list[SampledToken]
    prompt_logprobs: Sequence[LogprobResult]
    reasoning: str
    calls: list[ToolCall]


def whole_reply(prefilled: Prefilled, deltas: Sequence[Delta], finished: Finished) -> Reply:
    parts = [part for delta in deltas for part in delta.parts]
    arguments: dict[int, list[str]] = {}
    for part in parts:
        if isinstance(part, CallArguments):
            arguments.setdefault(part.index, []).append(part.text)
    starts = [part for part in parts if isinstance(part, CallStart)]
    return Reply(
        finished,
        text="".join(delta.text for delta in deltas),
        samples=[sample for delta in deltas for sample in delta.samples],
        prompt_logprobs=prefilled.query_results,
        reasoning="".join(part.text for part in parts if isinstance(part, Reasoning)),
        calls=[ToolCall(call.id, call.name, "".join(arguments.get(call.index, ()))) for call in starts],
    )
