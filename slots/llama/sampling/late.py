"""A request may have a thousand choices, and a sampler can be large. Each exists only while its choice runs."""

from collections.abc import Callable

from slotwise.slots.llama.grammars.guide import Guide
from slotwise.slots.llama.sampling.sampler import ChainSampler
from slotwise.slots.request import Floats, SampledToken


class LateSampler:
    def __init__(self, make: Callable[..., ChainSampler], new_guide: Callable[[], Guide] | None) -> None:
        """`make` takes the guide as a keyword."""
        self._make, self._new_guide = make, new_guide
        self._sampler: ChainSampler | None = None
        self._guide: Guide | None = None
        self._told_to_answer = False

    def build(self) -> ChainSampler:
        if self._sampler is None:
            self._guide = self._new_guide() if self._new_guide else None
            if self._told_to_answer:
                self.end_reasoning()
            self._sampler = self._make(guide=self._guide)
        return self._sampler

    def sample(self, logits: Floats) -> list[SampledToken]:
        return (self._sampler or self.build()).sample(logits)

    def end_reasoning(self) -> bool:
        """Any thread may call this. False if the choice is not reasoning now."""
        self._told_to_answer = True
        return (guide := self._guide) is not None and guide.end_reasoning()

    def release(self) -> None:
        """Once its choice has finished."""
        self._sampler = self._guide = None
