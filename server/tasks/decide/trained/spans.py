"""The readout for a head inside the model's graph, which is told where each question and option lies."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from slotwise.server.decisions.items import Item
from slotwise.server.decisions.questions import bad_question
from slotwise.server.errors import StartupError
from slotwise.server.tasks.decide.trained.prompter import Prompter, Sheet, bad_layout
from slotwise.server.tasks.decide.trained.readout import Pass, Readout, Scores
from slotwise.slots.llama.step.marks import supports_marks
from slotwise.slots.request import Embed, LogprobResult, Marks, Request
from slotwise.slots.tokens import TokenCache

_QUESTION_MARKS = {"noul": 1, "choice": 2, "score": 3}
_OPTION_MARK = 4


def _split_rows(items: Sequence[Item], query_results: Sequence[LogprobResult]) -> list[Scores]:
    scores = (float(found.values[0]) for found in query_results)
    return [list(islice(scores, len(item.options))) for item in items]


class SpanHead(Readout):
    def __init__(self, prompter: Prompter) -> None:
        super().__init__(prompter)
        if not supports_marks("order"):
            raise StartupError("this build of the engine cannot mark spans for a decision head")

    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        for together in [items] if self.prompter.traits.sees_all_questions else [[item] for item in items]:
            yield self._pass(sheet, together)

    def _pass(self, sheet: Sheet, items: Sequence[Item]) -> Pass:
        pieces = self.prompter.pieces(sheet, items[0])
        options = sum(len(item.options) for item in items)
        tags = [piece.tag for piece in pieces]
        if tags.count("question") != len(items) or tags.count("option") != options:
            raise bad_layout()
        unasked = iter(items)
        tokens: list[int] = []
        marks: list[int] = []
        for piece in pieces:
            mark = _OPTION_MARK if piece.tag == "option" else 0
            if piece.tag == "question":
                item = next(unasked)
                if not piece.tokens:
                    raise bad_question(item.id, "instructions", "must not be empty")
                mark = _QUESTION_MARKS[item.kind]
            tokens += piece.tokens
            marks += [mark] * len(piece.tokens)
        # The head sees one batch, so only what comes before its first span can be shared.
        first = next(index for index, mark in enumerate(marks) if mark)
        goal = Embed(leading_rows=options)
        request = Request(TokenCache(tokens), goal, unsplit_from=first, marks=Marks("order", marks), keep=first)
        return Pass(request, partial(_split_rows, items))
