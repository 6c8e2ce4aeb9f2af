"""Readouts that take the logits of the options' labels where the answer would begin."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from slotwise.server.decisions.items import Item
from slotwise.server.decisions.labels import Label
from slotwise.server.errors import StartupError
from slotwise.server.tasks.decide.trained.prompter import Prompter, Sheet, bad_layout
from slotwise.server.tasks.decide.trained.readout import Pass, Readout, Scores
from slotwise.slots.llama.step.marks import supports_marks
from slotwise.slots.request import LogprobQuery, LogprobResult, Marks, Request, Score


def _logprob_query(index: int, labels: Sequence[Label]) -> LogprobQuery:
    return LogprobQuery(index, tuple(token for label in labels for token in label.tokens))


def _best_spellings(labels: Sequence[Sequence[Label]], query_results: Sequence[LogprobResult]) -> list[Scores]:
    scores: list[Scores] = []
    for item_labels, found in zip(labels, query_results, strict=True):
        values = map(float, found.values)
        scores.append([max(islice(values, len(label.tokens))) for label in item_labels])
    return scores


class LabelLogits(Readout):
    """A prompt for each question, read at its last token."""

    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        # The engine cuts a recurrent model's batch into equal lengths, and attention would stop at the cuts.
        alone = self.model.recurrent and not self.model.causal
        for item in items:
            prompt, labels = self.prompter.prompt(sheet, item), self._labels(item)
            marks = Marks("group", [0] * len(prompt)) if alone else None
            request = Request(prompt, Score(), [_logprob_query(len(prompt) - 1, labels)], marks=marks)
            yield Pass(request, partial(_best_spellings, [labels]))

    def _labels(self, item: Item) -> list[Label]:
        ratings = self.prompter.traits.noul_ratings if item.kind == "noul" else 0
        return self.prompter.labels.all[:ratings] if ratings else self.prompter.labels.of(item)


class PackedLogits(Readout):
    """Several questions follow one copy of the state, each hidden from the others and read at its own end."""

    QUESTIONS = 16
    OPENING = "<|startoftext|><|im_start|>user\n"
    HEADING = "QUESTION:\n"

    def __init__(self, prompter: Prompter) -> None:
        super().__init__(prompter)
        if not supports_marks("group"):
            raise StartupError("this build of the engine cannot pack questions")

    def passes(self, sheet: Sheet, items: Sequence[Item]) -> Iterator[Pass]:
        for start in range(0, len(items), self.QUESTIONS):
            yield self._pack(sheet, items[start : start + self.QUESTIONS])

    def _pack(self, sheet: Sheet, items: Sequence[Item]) -> Pass:
        tokenize = self.prompter.tokenize
        prompt = self.prompter.prompt(sheet, items[0])
        first = len(tokenize(self._without_state(sheet, items[0])))
        groups = [0] * (len(prompt) - first) + [1] * first
        if len(groups) != len(prompt):
            raise bad_layout()
        ends = [len(prompt) - 1]
        heading = "" if sheet.variables["state"] is None else self.HEADING
        for group, item in enumerate(items[1:], 2):
            prompt.extend(tokenize(heading + self._without_state(sheet, item)))
            groups += [group] * (len(prompt) - len(groups))
            ends.append(len(prompt) - 1)
        labels = [self.prompter.labels.of(item) for item in items]
        request = Request(prompt, Score(), list(map(_logprob_query, ends, labels)), marks=Marks("group", groups))
        return Pass(request, partial(_best_spellings, labels))

    def _without_state(self, sheet: Sheet, item: Item) -> str:
        text = self.prompter.render(sheet, item, state=None)
        if not text.startswith(self.OPENING):
            raise bad_layout()
        return text.removeprefix(self.OPENING)
