"""The ways to put a question to a chat model. Each says which blanks to fill, and how to read their scores."""

import string
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from slotwise.server.tasks.decide.cloze import Blank
from slotwise.server.tasks.decide.correction import Matrix
from slotwise.server.tasks.decide.wording import Wording

# Raise this whenever a prompt or a prior changes, so that calibrations fitted to the old answers are refused.
REVISION = 1
METHODS = ("words", "letters", "blend")

_LETTERS_FROM_PARAMETERS = 1_500_000_000  # smaller models pick letters at random
_BEST_ON_LARGER_MODELS = {"choice": "letters", "score": "blend", "noul": "words"}  # measured in docs/decisions.md
_LETTERS = string.ascii_uppercase
_MOST_ROTATIONS = 8
_MOST_RIVALS = 8  # their cost grows with the square of the options
_NO_STATE = "N/A"
_EVERYDAY_STATES = (
    "Can you tell me how this works?",
    "Please send it over by Friday.",
    "Thanks, that was just what I needed!",
    "This is not what I asked for, and I am tired of waiting.",
)


class Method(Protocol):
    blanks: list[Blank]
    # Stock states on which the first blank is scored once, to see which options the model favours anyway.
    reference_states: tuple[str, ...]

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        """A logit for each option, from a row of scores for each blank and for each reference state."""


def default_method(wording: Wording, parameters: int) -> str:
    return _BEST_ON_LARGER_MODELS[wording.kind] if parameters >= _LETTERS_FROM_PARAMETERS else "words"


def method_for(name: str, wording: Wording) -> Method:
    if name == "words" or len(wording.options) > len(_LETTERS):
        return Words(wording)
    return Letters(wording) if name == "letters" else Blend(wording)


class Words:
    """Asks the question without listing the options, and scores each option's words as the answer.

    The score is compared with the option's prior: its log-probability when the state is not about it.
    The prior is the mean of up to three estimates: with no state, with everyday states, and with states that name
    a rival option. None depends on traffic or on the order of the options.
    """

    def __init__(self, wording: Wording) -> None:
        options = wording.options
        # A name and its description are scored apart: after the name, a description says little about the state.
        self._option_of_phrase = np.array([index for index, option in enumerate(options) for _ in option.phrases])
        self.blanks = [Blank(wording.instructions, tuple(phrase for option in options for phrase in option.phrases))]
        rivals = options if wording.kind == "choice" and 1 < len(options) <= _MOST_RIVALS else ()
        self.reference_states: tuple[str, ...] = (
            _NO_STATE,
            *_EVERYDAY_STATES,
            *(f"This is about {o.phrases[0]}." for o in rivals),
        )

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        stateless, everyday, named = np.split(references, [1, 1 + len(_EVERYDAY_STATES)])
        estimates = [stateless[0], everyday.mean(axis=0)]
        if len(named):
            estimates.append(named.mean(axis=0, where=np.arange(len(named))[:, None] != self._option_of_phrase))
        prior = np.mean(estimates, axis=0)
        # Long and rare phrases have a very negative prior, and swing further by chance, so their gains count for less.
        swing = np.sqrt(1 - prior)
        gains = (scores[0] - prior) * swing.mean() / swing
        return np.bincount(self._option_of_phrase, gains).astype(np.float64) / np.bincount(self._option_of_phrase)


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
        lines = [f"{letter}. {': '.join(option.phrases)}" for letter, option in zip(_LETTERS, options, strict=False)]
        return Blank("\n".join([wording.instructions, *lines, "Reply with a letter."]), tuple(_LETTERS[: len(options)]))

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        in_order = [np.roll(row, shift) for row, shift in zip(scores, self._shifts, strict=True)]
        mean: Matrix = np.mean(in_order, axis=0)
        return mean


class Blend:
    """The mean of both methods' logits. Their biases differ, so each tempers the other's."""

    def __init__(self, wording: Wording) -> None:
        self._words, self._letters = Words(wording), Letters(wording)
        self.blanks = [*self._words.blanks, *self._letters.blanks]
        self.reference_states = self._words.reference_states

    def evidence(self, scores: Sequence[Matrix], references: Matrix) -> Matrix:
        return (self._words.evidence(scores[:1], references) + self._letters.evidence(scores[1:], references)) / 2
