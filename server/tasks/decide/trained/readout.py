"""What every way of reading a decision model has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from slotwise.server.decisions.items import Item
from slotwise.server.tasks.decide.trained.prompter import Prompter, Sheet
from slotwise.slots.request import LogprobResult, Request

Scores = Sequence[float]  # one for each option


@dataclass(frozen=True, slots=True)
class Pass:
    """One prompt, and how its results become the scores of each item in it."""

    request: Request
    scores: Callable[[Sequence[LogprobResult]], Sequence[Scores]]


class Readout(ABC):
    """The constructor raises StartupError if the model lacks something that the readout needs."""

    def __init__(self, prompter: Prompter) -> None:
        self.prompter = prompter
        self.model = prompter.runtime.model

    @abstractmethod
    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        """The prompts that between them score all the items, in order."""
