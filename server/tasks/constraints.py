"""From a request's schema, grammar, tools and reasoning budget to the guide that its sampler follows."""

import json
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from slotwise.server.conversation import Conversation, Tool
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.text_files import read_text_file
from slotwise.server.grammar.continuation import begun_json, in_order_of, layouts
from slotwise.server.grammar.gbnf import gbnf_to_lark
from slotwise.server.grammar.lark import schema_grammar
from slotwise.server.grammar.outlines import ever_looser
from slotwise.server.grammar.rules import UncompilableError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.options import Options
from slotwise.server.templates.reply_plan import ReasoningTags, ReplyPlan
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.llama.grammars.compiler import Compiler, GrammarError
from slotwise.slots.llama.grammars.guide import Grammar, Guide, Thinking
from slotwise.slots.llama.grammars.speller import Speller

NewGuide = Callable[[], Guide]

_TOKENS_AT_ONCE = 256


def _unenforceable(subject: str, reason: object) -> UncompilableError:
    field = {"the schema": "json_schema", "the grammar": "grammar", "the reasoning tag": ""}.get(subject, "tools")
    return UncompilableError(f"{subject} cannot be enforced: {reason}", field=field)


class Constraints:
    """One for each runtime. Its methods may take a while: call them through `runtime.prepare`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._compiler: Compiler | None = None
        self.speller = Speller(runtime.vocabulary, runtime.template.markers)
        self._schema, self._grammar = _from_flags(runtime)

    def check_flags(self) -> None:
        try:
            self.for_text(Options())
        except RequestError as error:
            raise StartupError(f"{'--grammar' if self._grammar else '--json-schema'}: {error}") from None

    def for_text(self, options: Options) -> NewGuide | None:
        schema, gbnf = self._chosen(options, use_flags=True)
        if gbnf:
            return self._guides(self._compile(self._from_gbnf(gbnf), "the grammar"), None)
        if schema is not None:
            return self._guides(self._compile(schema_grammar(schema), "the schema"), None)
        return None

    def for_chat(self, conversation: Conversation, prompt: str, options: Options) -> tuple[ReplyPlan, NewGuide | None]:
        may_call = bool(conversation.tools) and conversation.tool_choice != "none"
        schema, gbnf = self._chosen(options, use_flags=not may_call)
        if gbnf and may_call:
            raise RequestError("grammar cannot be used together with tools")
        begun = self._begun_answer(conversation)
        must_call = conversation.named_tool or conversation.tool_choice == "required"
        json_so_far = "" if schema is None or must_call else begun_json(begun)
        if json_so_far:
            schema = in_order_of(schema, json_so_far)
        plan, grammar = self._planned(conversation, prompt, schema, options)
        thinking = self._thinking(plan.reasoning, options) if plan.reasoning else None
        if gbnf:  # it covers the whole reply, unless the prompt has opened a reasoning block, which must close first
            grammar = self._compile(self._from_gbnf(gbnf), "the grammar")
            grammar = _advanced(grammar, [begun]) or grammar
            return plan, self._guides(grammar, thinking if thinking and thinking.already_open else None)
        if grammar is None:
            may_be_cut = thinking and (thinking.budget is not None or options.reasoning_control)
            return plan, self._guides(None, thinking) if may_be_cut else None
        if advanced := _advanced(grammar, layouts(json_so_far)):
            grammar = advanced
        elif begun.lstrip().startswith(("{", "[")) and _advanced(grammar, [json_so_far[:1]]):
            raise RequestError("the last assistant message begins JSON that cannot be completed under the schema")
        grammar = replace(grammar, triggers=tuple(trigger.encode() for trigger in plan.triggers))
        if plan.reasoning and not plan.reasoning.already_open and not plan.triggers:
            if not self._wants_thinking(conversation):
                return plan, self._guides(grammar, None)
            # The first token may begin either the reasoning or the answer, so the opening tag gets a grammar too.
            opener = f"start: OPEN\nOPEN: {json.dumps(plan.reasoning.open, ensure_ascii=False)} /(?s:.*)/"
            grammar = replace(grammar, opener=self._compile(opener, "the reasoning tag").matcher)
        return plan, self._guides(grammar, thinking)

    def _begun_answer(self, conversation: Conversation) -> str:
        """What the client has written of the answer, after any reasoning."""
        channels = self._runtime.template.renderer(conversation).channels
        text = conversation.messages[-1].content if conversation.continues else ""
        if channels.think and text.startswith(channels.think):
            return text.partition(channels.end_think)[2].lstrip()
        return text

    def _planned(
        self, conversation: Conversation, prompt: str, schema: dict[str, Any] | None, options: Options
    ) -> tuple[ReplyPlan, Grammar | None]:
        def attempt(
            conversation: Conversation, schema: dict[str, Any] | None, subject: str
        ) -> tuple[ReplyPlan, Grammar | None]:
            try:
                plan = self._runtime.template.reply_plan(conversation, prompt, schema, options.reasoning_format)
            except UncompilableError as error:
                raise _unenforceable(subject, error) from None
            return plan, None if plan.grammar is None else self._compile(plan.grammar, subject)

        def try_alone(tool: Tool) -> None:
            alone = replace(conversation, tools=(tool,), tool_choice="auto", named_tool="")
            attempt(alone, None, f"the parameters of the tool {tool.name!r}")

        try:
            return attempt(conversation, schema, "the schema" if schema is not None else "the tools")
        except UncompilableError:
            tools = tuple(tool for tool in conversation.tools if conversation.named_tool in ("", tool.name))
            if not tools or conversation.tool_choice == "none":
                raise
            if schema is not None:
                self._compile(schema_grammar(schema), "the schema")
            for looser in ever_looser(tools, try_alone):
                with suppress(UncompilableError):
                    return attempt(replace(conversation, tools=looser), schema, "the tools")
            raise

    def _chosen(self, options: Options, use_flags: bool) -> tuple[dict[str, Any] | None, str]:
        if options.schema is not None and options.grammar:
            raise RequestError("a JSON schema and a grammar cannot be used together", field="grammar")
        if options.schema is None and not options.grammar and use_flags:
            return self._schema, self._grammar
        return options.schema, options.grammar

    def _wants_thinking(self, conversation: Conversation) -> bool:
        return self._runtime.settings.reasoning != "off" if conversation.thinking is None else conversation.thinking

    def _thinking(self, tags: ReasoningTags, options: Options) -> Thinking:
        settings = self._runtime.settings
        budget = settings.reasoning_budget if options.reasoning_budget < 0 else options.reasoning_budget
        message = options.reasoning_budget_message
        closing = (settings.reasoning_budget_message if message is None else message).replace(tags.close, "")
        return Thinking(
            tags.open.encode(),
            tags.close.encode(),
            tags.already_open,
            None if budget < 0 else budget,
            (closing + tags.close).encode(),
        )

    def _guides(self, grammar: Grammar | None, thinking: Thinking | None) -> NewGuide:
        return lambda: Guide(self.speller, self._runtime.vocabulary.end_tokens, grammar, thinking)

    def _from_gbnf(self, source: str) -> str:
        def token_id(text: str) -> int | None:
            tokens = self._runtime.vocabulary.tokenize(text, parse_special=True)
            return tokens[0] if len(tokens) == 1 else None

        return gbnf_to_lark(source, token_id)

    def _compile(self, lark: str, subject: str) -> Grammar:
        try:
            with self._lock:
                compiler = self._compiler = self._compiler or Compiler(self._runtime.vocabulary, self.speller)
            return Grammar(compiler.tokenizer, compiler.compile(lark))
        except GrammarError as error:
            reason = "its compiler failed" if "panic" in str(error) else error
            raise _unenforceable(subject, reason) from None


def _advanced(grammar: Grammar, beginnings: Iterable[str]) -> Grammar | None:
    """The grammar as it stands after the first of these texts that it can begin with."""
    for text in filter(None, beginnings):
        matcher, tokens = grammar.matcher.deep_copy(), grammar.tokenizer.tokenize_bytes(text.encode())
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            stop_if_abandoned()
            run = tokens[start : start + _TOKENS_AT_ONCE]
            if matcher.try_consume_tokens(run) < len(run):
                break
        else:
            return replace(grammar, matcher=matcher)
    return None


def _from_flags(runtime: Runtime) -> tuple[dict[str, Any] | None, str]:
    settings = runtime.settings
    schema, grammar = settings.json_schema, settings.grammar or ""
    if settings.json_schema_file:
        try:
            schema = json.loads(read_text_file(settings.json_schema_file, "--json-schema-file"))
        except (ValueError, RecursionError) as error:
            raise StartupError(f"--json-schema-file {settings.json_schema_file}: {error}") from None
    if settings.grammar_file:
        grammar = read_text_file(settings.grammar_file, "--grammar-file")
    if not isinstance(schema, dict | None):
        raise StartupError("--json-schema-file: expected a JSON object")
    if schema is not None and grammar:
        raise StartupError("--json-schema and --grammar cannot be used together")
    return schema, grammar
