"""The two ways to put a question to a chat model. Each says which blanks to fill, and how to read their scores."""

import string
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from slotwise.server.tasks.decide.cloze import Blank
from slotwise.server.tasks.decide.correction import Matrix
from slotwise.server.tasks.decide.wording import Wording

# Raise this whenever a prompt or a prior changes, so that calibrations fitted to the old answers are refused.
REVISION = 1

_LETTERS = string.ascii_uppercase
_MOST_ROTATIONS = 8
_EMPTY_STATES = ("N/A", "[text]", "")


class Method(Protocol):
    blanks: list[Blank]
    reference_states: tuple[str, ...]  # the first blank is filled for these too, once, to learn the model's leanings

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        """A logit for each option, from a row of scores for each blank and for each reference state."""


def method_for(name: str, wording: Wording) -> Method:
    return Letters(wording) if name == "letters" and len(wording.options) <= len(_LETTERS) else Words(wording)


class Words:
    """Scores each option's own words, unlisted, against their score when the state does not call for them."""

    def __init__(self, wording: Wording) -> None:
        self.blanks = [Blank(wording.instructions, tuple(option.text for option in wording.options))]
        self.reference_states: tuple[str, ...] = _EMPTY_STATES

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        prior: Matrix = references.mean(axis=0)
        return scores[0] - prior


class Letters:
    """Lists the options and reads a letter. Rotating the list cancels the model's liking for certain places."""

    def __init__(self, wording: Wording) -> None:
        count = len(wording.options)
        turns = 1 if wording.kind == "score" else min(count, _MOST_ROTATIONS)  # levels have an order to keep
        self._shifts = [turn * count // turns for turn in range(turns)]
        self.blanks = [self._listing(wording, shift) for shift in self._shifts]
        self.reference_states: tuple[str, ...] = ()

    @staticmethod
    def _listing(wording: Wording, shift: int) -> Blank:
        options = wording.options[shift:] + wording.options[:shift]
        lines = [f"{letter}. {option.text}" for letter, option in zip(_LETTERS, options, strict=False)]
        return Blank("\n".join([wording.instructions, *lines, "Reply with a letter."]), tuple(_LETTERS[: len(options)]))

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        in_order = [np.roll(row, shift) for row, shift in zip(scores, self._shifts, strict=True)]
        mean: Matrix = np.mean(in_order, axis=0)
        return mean
