"""Readouts that take the model's output vector at a marker token in each option."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from slotwise.server.decisions.items import Item
from slotwise.server.errors import StartupError
from slotwise.server.tasks.decide.trained.prompter import Prompter, Sheet, bad_layout
from slotwise.server.tasks.decide.trained.readout import Pass, Readout, Scores
from slotwise.slots.llama.step.marks import mask_token, separator_token
from slotwise.slots.request import Embed, LogprobQuery, LogprobResult, Request
from slotwise.slots.tokens import TokenCache

_COLUMNS = {"choice": 0, "score": 1, "noul": 2}


def _find_markers(tokens: Sequence[int], marker: int, item: Item) -> list[int]:
    found = [index for index, token in enumerate(tokens) if token == marker]
    if len(found) != len(item.options):
        raise bad_layout()
    return found


def _request(tokens: Sequence[int], indices: Sequence[int]) -> Request:
    return Request(TokenCache(tokens), Embed(), [LogprobQuery(index, ()) for index in indices])


def _pointed(query_results: Sequence[LogprobResult]) -> list[Scores]:
    rows = np.array([found.values for found in query_results])
    half = rows.shape[1] // 2
    return [(rows[:-1, half : 2 * half] @ rows[-1, :half] / math.sqrt(half)).tolist()]


def _column(column: int, query_results: Sequence[LogprobResult]) -> list[Scores]:
    return [[float(found.values[column]) for found in query_results]]


class Pointer(Readout):
    """An output row is a query and a key. The last token's query meets the key at the end of each option."""

    MARKER = "<|box_end|>"

    def __init__(self, prompter: Prompter) -> None:
        super().__init__(prompter)
        if self.MARKER not in self.model.vocabulary.special:
            raise StartupError(f"the decision model has no {self.MARKER} token")
        self._marker = self.model.vocabulary.special[self.MARKER].id

    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        for item in items:
            tokens = self.prompter.prompt(sheet, item).tokens
            markers = _find_markers(tokens, self._marker, item)
            if markers[-1] == len(tokens) - 1:
                raise bad_layout()
            yield Pass(_request(tokens, [*markers, len(tokens) - 1]), _pointed)


class _Masks(Readout):
    """Each option has a mask token, whose output row has a score for each kind of question."""

    def __init__(self, prompter: Prompter) -> None:
        super().__init__(prompter)
        self._mask = mask_token(self.model.vocabulary)
        if self._mask < 0:
            raise StartupError("the decision model has no mask token")
        if self.model.output_width < len(_COLUMNS):
            raise StartupError("the decision model does not output a score for each kind of question")

    def _pass(self, tokens: list[int], item: Item) -> Pass:
        return Pass(_request(tokens, _find_markers(tokens, self._mask, item)), partial(_column, _COLUMNS[item.kind]))


class HeadedMasks(_Masks):
    """CLS question SEP (MASK option)... SEP state SEP, with all before the state cut to one budget."""

    LONGEST_OPTION = 49  # with its mask
    SHORTEST_OPTION = 4
    QUESTION_SHARE = 16  # what the options try to leave
    SHORTEST_QUESTION = 8

    def __init__(self, prompter: Prompter) -> None:
        super().__init__(prompter)
        self._separator = separator_token(self.model.vocabulary)
        if self._separator < 0:
            raise StartupError("the decision model has no separator token")
        key = f"{self.model.architecture}.decision.max_head_tokens"
        budget = self.model.metadata.get(key, "")
        if not budget.isdecimal() or int(budget) == 0:
            raise StartupError(f"the decision model lacks a valid {key}")
        self._budget = int(budget)

    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        for item in items:
            yield self._pass(self._cut(self.prompter.prompt(sheet, item).tokens.tolist(), item), item)

    def _cut(self, tokens: list[int], item: Item) -> list[int]:
        masks = _find_markers(tokens, self._mask, item)
        if masks[0] < 2 or tokens[masks[0] - 1] != self._separator or self._separator not in tokens[masks[-1] : -1]:
            raise bad_layout()
        state = tokens.index(self._separator, masks[-1])
        options = [tokens[start:end][: self.LONGEST_OPTION] for start, end in pairwise([*masks, state])]
        room = self._budget - self.QUESTION_SHARE
        if sum(map(len, options)) > room:
            options = [option[: max(self.SHORTEST_OPTION, room // len(options))] for option in options]
        listing = [token for option in options for token in option]
        question = tokens[1 : masks[0] - 1][: max(self.SHORTEST_QUESTION, self._budget - len(listing))]
        return [tokens[0], *question, self._separator, *listing, *tokens[state:]]


class BudgetedMasks(_Masks):
    """The template tags the state, the question and each option, and each is cut to a budget of its own."""

    LONGEST_PROMPT = 16384

    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        for item in items:
            count = len(item.options)
            budget = max(96, 24 * count + 32)
            budgets: dict[str, int | None] = {"question": budget, "option": max(2, budget // count - 3)}
            pieces = self.prompter.pieces(sheet, item)
            # In a smaller window even the cut prompt is refused, and the error should give its true size.
            if self.prompter.runtime.limits.window >= self.LONGEST_PROMPT:
                rest = sum(len(piece.tokens[: budgets.get(piece.tag)]) for piece in pieces if piece.tag != "state")
                budgets["state"] = max(0, self.LONGEST_PROMPT - rest)
            yield self._pass([token for piece in pieces for token in piece.tokens[: budgets.get(piece.tag)]], item)
