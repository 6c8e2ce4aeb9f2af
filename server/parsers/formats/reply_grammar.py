"""The grammar that keeps a reply in its model's format for reasoning and calls."""

import re

from slotwise.server.errors import RequestError
from slotwise.server.grammar.arguments import Schema, arguments_schema, standalone
from slotwise.server.grammar.lark import COMPACT, SPACED, json_rule
from slotwise.server.grammar.rules import SPACE, Rules, escape, without
from slotwise.server.parsers.formats.calls import NAME, CallFormat, following_pattern, frame_pattern
from slotwise.server.parsers.formats.channels import Channels


class ReplyGrammar:
    """The grammars for one reply. `fresh` says that the prompt ends before the answer has begun."""

    def __init__(self, channels: Channels, calls: CallFormat, parallel: bool, fresh: bool) -> None:
        self._channels = channels if fresh else Channels()
        self._calls = calls
        self._parallel = parallel
        self._rules = Rules()
        restart = f"({escape(channels.restart)})?" if self._channels.restart else ""
        self._lead = SPACE + restart + (restart and " ?") if self._channels.delimiters else ""

    def after_trigger(self, tools: dict[str, Schema]) -> str:
        return self._rules.text(self._call_rule(tools, lead=""))

    def without_triggers(self, triggers: tuple[str, ...]) -> str:
        return self._rules.text(self._rules.terminal(without(*triggers)))

    def calls_only(self, tools: dict[str, Schema]) -> str:
        return self._rules.text(self._call_rule(tools, self._call_lead()))

    def answer_or_calls(self, schema: Schema, tools: dict[str, Schema]) -> str:
        if not tools:
            return self._rules.text(self._answer_rule(schema))
        if self._calls.firsts[0].startswith("{"):  # the lexer could not tell such a call from the answer
            return self._rules.text(self._answer_rule(self._with_bare_calls(schema, tools), SPACED))
        return self._rules.text(f"{self._answer_rule(schema)} | {self._call_rule(tools, self._call_lead())}")

    def _with_bare_calls(self, schema: Schema, tools: dict[str, Schema]) -> Schema:
        name_key, arguments_key = (key for key in re.findall(r'"([^"]*)"', self._calls.firsts[0]) if key != NAME)
        choices = [standalone(schema, schema)]
        definitions = choices[0].get("$defs", {}) if choices[0] is not schema else {}
        for index, (name, parameters) in enumerate(tools.items()):
            arguments = standalone(parameters, parameters, f"tool{index}")
            definitions |= arguments.get("$defs", {})
            properties = {name_key: {"const": name}, arguments_key: arguments}
            choices.append({**arguments_schema({}), "properties": properties, "required": list(properties)})
        return {"anyOf": choices, "$defs": definitions}

    def _call_lead(self) -> str:
        empty_answer = escape(self._channels.answer + self._channels.end_answer)
        return self._lead + (f"({empty_answer}{escape(self._channels.restart)})?" if self._channels.end_answer else "")

    def _answer_rule(self, schema: Schema, layout: Schema = COMPACT) -> str:
        channels, rules = self._channels, self._rules
        answer = rules.rule(json_rule(schema, layout))
        if channels.answer:
            answer = f"{rules.terminal(f'/{self._lead}{escape(channels.answer)}/')} {answer}"
        elif self._lead:
            answer = rules.terminal(r"/[ \t\n]{1,4}/") + f"? {answer}"
        return f"{answer} {rules.terminal(f'/{escape(channels.end_answer)}/')}?" if channels.end_answer else answer

    def _call_rule(self, tools: dict[str, Schema], lead: str) -> str:
        calls, rules = self._calls, self._rules
        firsts, nexts = [], []
        for name, schema in tools.items():
            try:
                arguments = calls.style.rule(rules, schema)
            except (TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
                raise RequestError(f"the parameters of the tool {name!r} are not a valid schema: {error}") from None
            heads = "|".join(frame_pattern(frame, escape(name)) for frame in calls.firsts)
            firsts.append(f"{rules.terminal(f'/{lead}({heads})/')} {arguments}")
            if self._parallel and calls.between:
                nexts.append(f"{rules.terminal(f'/{following_pattern(calls.between, escape(name))}/')} {arguments}")
        more = f"{rules.rule(' | '.join(nexts))}*" if nexts else ""
        last = rules.terminal(f"/{following_pattern(calls.last, '')}/") if calls.last else ""
        return f"{rules.rule(' | '.join(firsts))} {more} {last}"
