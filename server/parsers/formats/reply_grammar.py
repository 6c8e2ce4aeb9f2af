"""The grammar that keeps a reply in its model's format for reasoning and calls."""

import re
from collections.abc import Mapping

from slotwise.server.grammar.arguments import Schema, standalone, union
from slotwise.server.grammar.lark import COMPACT, SPACED, normal_json_rule
from slotwise.server.grammar.rules import SPACE, Rules, escape, without
from slotwise.server.grammar.schemas import enforceable
from slotwise.server.parsers.formats.calls import NAME, CallFormat, following_pattern, frame_pattern, spellings
from slotwise.server.parsers.formats.channels import Channels


class ReplyGrammar:
    """The grammars for one reply. `fresh` says that the prompt ends before the answer has begun.

    The schemas of tools are in normal form.
    """

    def __init__(self, channels: Channels, calls: CallFormat, parallel: bool, fresh: bool) -> None:
        self._channels = channels if fresh else Channels()
        self._calls = calls
        self._parallel = parallel
        self._rules = Rules()
        restart = f"({escape(channels.restart)})?" if self._channels.restart else ""
        self._lead = SPACE + restart + (restart and " ?") if self._channels.delimiters else ""

    def after_trigger(self, tools: Mapping[str, Schema]) -> str:
        return self._rules.text(self._call_rule(tools, lead=""))

    def without_triggers(self, triggers: tuple[str, ...]) -> str:
        return self._rules.text(self._rules.terminal(without(*triggers)))

    def calls_only(self, tools: Mapping[str, Schema]) -> str:
        return self._rules.text(self._call_rule(tools, self._call_lead()))

    def answer_or_calls(self, schema: Schema, tools: Mapping[str, Schema]) -> str:
        schema = enforceable(schema)
        if not tools:
            return self._rules.text(self._answer_rule(schema))
        if self._calls.firsts[0].startswith("{"):  # the lexer could not tell such a call from the answer
            return self._rules.text(self._answer_rule(self._with_bare_calls(schema, tools), SPACED))
        return self._rules.text(f"{self._answer_rule(schema)} | {self._call_rule(tools, self._call_lead())}")

    def _with_bare_calls(self, schema: Schema, tools: Mapping[str, Schema]) -> Schema:
        name_key, arguments_key = (key for key in re.findall(r'"([^"]*)"', self._calls.firsts[0]) if key != NAME)
        choices = [schema]
        for name, parameters in tools.items():
            arguments = standalone(parameters, parameters)
            definitions = arguments.pop("$defs", {})
            properties = {name_key: {"enum": [name]}, arguments_key: arguments}
            call = {"type": "object", "properties": properties, "required": list(properties)}
            choices.append(call | {"additionalProperties": False, "$defs": definitions})
        return union(choices)

    def _call_lead(self) -> str:
        empty_answer = escape(self._channels.answer + self._channels.end_answer)
        return self._lead + (f"({empty_answer}{escape(self._channels.restart)})?" if self._channels.end_answer else "")

    def _answer_rule(self, schema: Schema, layout: Schema = COMPACT) -> str:
        channels, rules = self._channels, self._rules
        answer = rules.rule(normal_json_rule(schema, layout))
        if channels.answer:
            answer = f"{rules.terminal(f'/{self._lead}{escape(channels.answer)}/')} {answer}"
        elif self._lead:
            answer = rules.terminal(r"/[ \t\n]{1,4}/") + f"? {answer}"
        return f"{answer} {rules.terminal(f'/{escape(channels.end_answer)}/')}?" if channels.end_answer else answer

    def _call_rule(self, tools: Mapping[str, Schema], lead: str) -> str:
        calls, rules = self._calls, self._rules
        firsts, nexts = [], []
        for name, schema in tools.items():
            arguments = calls.style.rule(rules, schema)
            named = "(" + "|".join(map(escape, spellings(name))) + ")"
            heads = "|".join(frame_pattern(frame, named) for frame in calls.firsts)
            firsts.append(f"{rules.terminal(f'/{lead}({heads})/')} {arguments}")
            if self._parallel and calls.between:
                nexts.append(f"{rules.terminal(f'/{following_pattern(calls.between, named)}/')} {arguments}")
        more = f"{rules.rule(' | '.join(nexts))}*" if nexts else ""
        last = rules.terminal(f"/{following_pattern(calls.last, '')}/") if calls.last else ""
        return f"{rules.rule(' | '.join(firsts))} {more} {last}"
