"""Answers queries with a model that was trained to decide."""

from collections import defaultdict
from dataclasses import replace

from slotwise.server.decisions.items import Item
from slotwise.server.decisions.questions import Query, Verdict
from slotwise.server.decisions.table import TYPES, ReadoutKind
from slotwise.server.errors import StartupError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.decide.trained.admission import admit
from slotwise.server.tasks.decide.trained.answers import Answerer
from slotwise.server.tasks.decide.trained.logits import LabelLogits, PackedLogits
from slotwise.server.tasks.decide.trained.markers import BudgetedMasks, HeadedMasks, Pointer
from slotwise.server.tasks.decide.trained.prompter import Prompter, Sheet
from slotwise.server.tasks.decide.trained.readout import Pass, Readout, Scores
from slotwise.server.tasks.decide.trained.spans import SpanHead
from slotwise.server.tasks.overflow import overflow
from slotwise.server.tasks.prefill import prefill_all
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.request import Request
from slotwise.slots.tokens import TokenCache

_READOUTS: dict[ReadoutKind, type[Readout]] = {
    ReadoutKind.LABEL_LOGITS: LabelLogits,
    ReadoutKind.PACKED_LOGITS: PackedLogits,
    ReadoutKind.POINTER: Pointer,
    ReadoutKind.HEADED_MASKS: HeadedMasks,
    ReadoutKind.BUDGETED_MASKS: BudgetedMasks,
    ReadoutKind.SPAN_HEAD: SpanHead,
}
# Made-up questions. Where their prompts first differ from a real question's is where the shared state ends.
_DECOYS = (Item("Zq", "noul", "Zq", {"false": None, "true": None}), Item("Xj", "choice", "Xj", {"Xj": None}))


class TrainedDecider:
    def __init__(self, runtime: Runtime) -> None:
        name = runtime.purpose.decision_type
        if name not in TYPES:
            raise StartupError(
                f'decision models of type "{name}" are not served; these are: {", ".join(sorted(TYPES))}'
            )
        readout, self._traits = TYPES[name]
        self._runtime = runtime
        self._prompter = Prompter(runtime, self._traits)
        self._readout = _READOUTS[readout](self._prompter)
        self._answerer = Answerer(runtime.model, self._traits)

    async def decide(self, query: Query) -> Verdict:
        items, passes = await self._runtime.prepare(self._plan, query)
        done = await prefill_all(self._runtime, [one.request for one in passes])
        scores = [row for one, event in zip(passes, done, strict=True) for row in one.scores(event.query_results)]
        asked: dict[str, list[tuple[Item, Scores]]] = defaultdict(list)
        for item, row in zip(items, scores, strict=True):
            asked[item.id].append((item, row))
        answers = {
            question.id: self._answerer.answer(question, asked[question.id], bool(query.images))
            for question in query.questions
        }
        usages = [event.usage for event in done]
        return Verdict(answers, sum(u.prompt_tokens for u in usages), sum(u.cached_tokens for u in usages), usages)

    def first_prompt(self, query: Query) -> TokenCache:
        return self._plan(query)[1][0].request.prompt

    def _plan(self, query: Query) -> tuple[list[Item], list[Pass]]:
        limits = self._runtime.limits
        items = admit(query, self._traits, self._prompter.labels.max_options)
        sheet = self._prompter.sheet(query, items)
        passes: list[Pass] = []
        checkpoints: tuple[int, ...] = ()
        for one in self._readout.passes(sheet, items):
            stop_if_abandoned()
            # Refusing at once spares tokenising an oversized state for every other question.
            if len(one.request.prompt) > limits.window:
                raise overflow(self._runtime, len(one.request.prompt))
            if not passes and limits.caches and not limits.rewinds:
                checkpoints = (self._end_of_state(sheet, one.request),)
            request = replace(one.request, scope=query.scope, priority=query.priority, checkpoints=checkpoints)
            passes.append(replace(one, request=request))
        return items, passes

    def _end_of_state(self, sheet: Sheet, request: Request) -> int:
        """Only the template knows where the state ends, so see where other questions' prompts part from this one."""
        if self._traits.sees_all_questions:
            sheet = replace(
                sheet, variables={key: value for key, value in sheet.variables.items() if key != "questions"}
            )
        prompt = request.prompt
        return min(
            prompt.common_prefix(one.request.prompt, len(prompt)) for one in self._readout.passes(sheet, _DECOYS)
        )
