"""A model's chat template: conversations to prompts, and a plan for each reply."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from slotwise.server.conversation import Conversation, Message
from slotwise.server.errors import RequestError
from slotwise.server.flags.sections.replies import REASONING_FORMATS
from slotwise.server.parsers.formats.channels import Channels
from slotwise.server.parsers.formats.reply_grammar import ReplyGrammar
from slotwise.server.parsers.splitter import ReplySplitter, Syntax
from slotwise.server.templates import history
from slotwise.server.templates.effort import EFFORT_NAMES
from slotwise.server.templates.jinja import compile_template
from slotwise.server.templates.renderer import Render, Renderer, switches
from slotwise.server.templates.reply_plan import ReasoningTags, ReplyPlan, callable_tools
from slotwise.server.templates.tokenizer import PromptTokenizer

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_PROBE = "ZQXJ"


@dataclass(frozen=True, slots=True)
class Defaults:
    """What the flags say about every conversation."""

    variables: dict[str, Any] = field(default_factory=dict)
    thinking: bool | None = None
    reasoning_effort: str = ""
    reasoning_format: str = "auto"
    preserve_reasoning: bool = True
    parse_replies: bool = True


class ChatTemplate:
    def __init__(
        self,
        source: str,
        tokenizer: PromptTokenizer,
        defaults: Defaults | None = None,
        tool_source: str | None = None,
        builtin: Render | None = None,
    ) -> None:
        """Some models have a second template for conversations with tools. `builtin` stands in for Jinja."""
        self.source = source
        self.tokenizer = tokenizer
        self._defaults = defaults or Defaults()
        self._plain = self._with_tools = Renderer(builtin or compile_template(source).render, source, tokenizer)
        if tool_source:
            self._with_tools = Renderer(compile_template(tool_source).render, tool_source, tokenizer)
        self._words = {"enable_thinking", *re.findall(r"\w+", f"{source} {tool_source or ''}")}
        self.stop_words = self._find_stop_words(labels=builtin is not None)
        self.markers = self._find_markers()
        self._plain_syntax = Syntax(self._plain.channels, self.markers)
        capabilities = self._with_tools.capabilities
        self.capabilities = {
            "supports_string_content": not capabilities.typed_content,
            "supports_typed_content": capabilities.typed_content,
            "supports_tools": capabilities.lists_tools,
            "supports_tool_calls": capabilities.written_calls is None,
            "supports_parallel_tool_calls": capabilities.written_calls is None and capabilities.parallel_calls,
            "supports_object_arguments": capabilities.written_calls is None and not capabilities.text_arguments,
            "supports_system_role": capabilities.system_role,
            "supports_preserve_reasoning": self._plain.preserves_reasoning,
            "supports_reasoning_effort": any(name in source for name in EFFORT_NAMES),
        }

    def renderer(self, conversation: Conversation) -> Renderer:
        return self._with_tools if conversation.tools else self._plain

    def render(self, conversation: Conversation) -> str:
        """The prompt, with special-token text from the conversation still escaped."""
        renderer, messages = self.renderer(conversation), conversation.messages
        if not self._defaults.preserve_reasoning:
            messages = history.without_old_reasoning(messages)
        # With tool_choice "none", a template that lists tools still gets them, so that the cached prefix matches.
        # Other templates would get our own instructions for calling tools, which would only invite a call.
        tools = conversation.tools if callable_tools(conversation) or renderer.capabilities.lists_tools else ()
        variables = self._variables(conversation)
        prompt = renderer.render(messages[:-1] if conversation.continues else messages, tools, variables)
        channels = renderer.channels
        if conversation.continues:
            return prompt + self._begun_reply(messages[-1], channels, _ends_with(prompt, channels.think))
        if not variables["enable_thinking"]:  # not every template heeds it
            if _ends_with(prompt, channels.think):
                return prompt + channels.end_think
            if _ends_with(prompt, channels.restart) and channels.think.startswith("<"):
                return prompt + channels.think + channels.end_think
        return prompt

    def preamble(self, conversation: Conversation) -> str:
        """The part of the prompt that comes before the first message after the system prompt."""
        messages = [*history.leading_system(conversation.messages), Message("user", _PROBE)]
        return self.render(replace(conversation, messages=messages, continues=False)).rpartition(_PROBE)[0]

    def reply_plan(
        self,
        conversation: Conversation,
        prompt: str,
        schema: dict[str, Any] | None = None,
        reasoning_format: str | None = None,
    ) -> ReplyPlan:
        """`prompt` is what `render` gave, and `schema` is for an answer that is not a call."""
        reasoning_format = reasoning_format or self._defaults.reasoning_format
        if reasoning_format not in REASONING_FORMATS:
            raise RequestError(f"reasoning_format must be one of {', '.join(REASONING_FORMATS)}")
        renderer, tools = self.renderer(conversation), callable_tools(conversation)
        channels, calls = renderer.channels, renderer.calls
        begun = conversation.messages[-1] if conversation.continues else Message("assistant")
        in_reasoning = _ends_with(prompt, channels.think) or _is_thinking(begun, channels)
        in_answer = bool(begun.content) and not in_reasoning
        reasoning = None
        if channels.think and not in_answer and not _ends_with(prompt, channels.end_think, channels.end_answer):
            reasoning = ReasoningTags(channels.think, channels.end_think, in_reasoning)

        parallel = conversation.parallel_tool_calls and not conversation.named_tool
        grammars = ReplyGrammar(channels, calls, parallel, fresh=not in_answer)
        grammar: str | None = None
        triggers: tuple[str, ...] = ()
        if conversation.named_tool or conversation.tool_choice == "required":
            grammar = grammars.calls_only(tools)
        elif schema is not None:
            grammar = grammars.answer_or_calls(schema, tools)
        elif tools:
            grammar, triggers = grammars.after_trigger(tools), calls.triggers(tools)
        elif conversation.tools:
            grammar = grammars.without_triggers(calls.triggers(tool.name for tool in conversation.tools))

        syntax = self._plain_syntax
        if conversation.tools:
            syntax = Syntax(channels, self.markers, calls if tools else None, tools)
        if not self._defaults.parse_replies or not (tools or channels.delimiters or self.markers):
            return ReplyPlan(grammar, triggers, reasoning)
        splitter = partial(
            ReplySplitter,
            syntax,
            in_reasoning=in_reasoning,
            in_answer=in_answer,
            answer_is_json=schema is not None,
            reasoning_format=reasoning_format,
        )
        return ReplyPlan(grammar, triggers, reasoning, splitter)

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        """From the weakest to the strongest: the flags, their variables, the request's fields, its variables."""
        defaults = self._defaults
        variables = switches(thinking=True, preserve=defaults.preserve_reasoning)
        variables |= _reasoning_variables(defaults.thinking, defaults.reasoning_effort) | defaults.variables
        # A request may bring any number of variables, so only those that the template could read are copied.
        given = {name: conversation.variables[name] for name in self._words if name in conversation.variables}
        asked = _reasoning_variables(conversation.thinking, conversation.reasoning_effort) | given
        variables |= self.tokenizer.escape(asked)
        if not isinstance(variables["enable_thinking"], bool):
            raise RequestError("the template variable enable_thinking must be true or false")
        return variables | {"add_generation_prompt": conversation.add_generation_prompt or conversation.continues}

    def _begun_reply(self, message: Message, channels: Channels, in_reasoning: bool) -> str:
        """The start of a reply that the client has written."""
        content: str = self.tokenizer.escape(message.content)
        reasoning: str = self.tokenizer.escape(message.reasoning) if channels.think else ""
        if channels.think and message.content.startswith(channels.think):
            return content.removeprefix(channels.think) if in_reasoning else content
        opening = channels.think if reasoning and not in_reasoning else ""
        if not content:
            return opening + reasoning
        if reasoning or in_reasoning:
            opening += reasoning + channels.end_think + channels.restart
        return opening + (" " if channels.answer[:1].isalpha() and channels.restart else "") + channels.answer + content

    def _delimiters(self) -> str:
        renderers = (self._plain, self._with_tools)
        return "\0".join(text for one in renderers for text in (*one.channels.delimiters, *one.calls.delimiters))

    def _find_stop_words(self, labels: bool) -> tuple[str, ...]:
        """Texts that end the assistant's turn in this template, but are not end tokens of the vocabulary.

        With `labels`, the label that starts the next turn, such as "User:", ends it too.
        """
        vocabulary, end = self.tokenizer.vocabulary, self._plain.end_of_turn
        known = end in vocabulary.special and vocabulary.special[end].id in vocabulary.end_tokens
        words = [end] if end and not known and end not in self._delimiters() else []
        rest = self._plain.turn_break.lstrip(" ").partition(end)[2] if end else self._plain.turn_break
        label = rest.strip().partition("\n")[0]
        if (labels or not end) and label and not any(text in label for text in vocabulary.special if text.strip()):
            words.append(f"\n{label}" if f"\n{label}" in rest else label)
        return tuple(words)

    def _find_markers(self) -> frozenset[str]:
        vocabulary, delimiters = self.tokenizer.vocabulary, "\0".join((self._delimiters(), *self.stop_words))
        return frozenset(
            text
            for text, token in vocabulary.special.items()
            if token.control and token.id not in vocabulary.end_tokens and text in delimiters
        )


def _reasoning_variables(thinking: bool | None, effort: str) -> dict[str, Any]:
    variables: dict[str, Any] = dict.fromkeys(EFFORT_NAMES, effort) if effort else {}
    return variables if thinking is None else variables | {"enable_thinking": thinking, "thinking": thinking}


def _ends_with(prompt: str, mark: str, unless: str = "") -> bool:
    """Up to 16 characters of white space may follow the mark. An empty mark, or one equal to `unless`, never counts."""
    return mark not in ("", unless) and prompt[-len(mark) - 16 :].rstrip().endswith(mark)


def _is_thinking(begun: Message, channels: Channels) -> bool:
    """Whether a reply that the client has begun breaks off inside its reasoning."""
    if not channels.think:
        return False
    if begun.content.startswith(channels.think):
        return channels.end_think not in begun.content
    return bool(begun.reasoning and not begun.content)
