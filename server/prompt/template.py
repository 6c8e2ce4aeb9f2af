"""A model's chat template, and the adjustments that let any conversation through it."""

import json
from dataclasses import replace
from typing import Any

from slotwise.server.errors import RequestError
from slotwise.server.prompt.conversation import Conversation, Message, ToolCall
from slotwise.server.prompt.jinja import compile_template
from slotwise.server.prompt.lark import schema_grammar
from slotwise.server.prompt.plan import ReplyPlan
from slotwise.server.prompt.tokenizer import PromptTokenizer

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_PROBE = "ZQXJ"


class ChatTemplate:
    def __init__(self, source: str, tokenizer: PromptTokenizer) -> None:
        self.source = source
        self.tokenizer = tokenizer
        self._template = compile_template(source)
        vocabulary = tokenizer.vocabulary
        self._constants = {"bos_token": vocabulary.text(vocabulary.bos), "eos_token": vocabulary.text(vocabulary.eos)}
        # What a template accepts is learnt by trying it.
        self.markers: frozenset[str] = frozenset()
        self.stop_words: tuple[str, ...] = ()
        self.capabilities: dict[str, bool] = {}
        self._wants_parts = False
        self._has_system_role = True
        self._wants_parts = not self._shows([Message("user", _PROBE)])
        self._has_system_role = self._shows([Message("system", _PROBE), Message("user", "Hi")])

    def _shows(self, messages: list[Message]) -> bool:
        try:
            return _PROBE in self.render(Conversation(messages))
        except RequestError:
            return False

    def render(self, conversation: Conversation) -> str:
        """The prompt, with special-token text from the conversation still shielded."""
        messages, opening = conversation.messages, ""
        if conversation.continues:
            messages, opening = messages[:-1], self.tokenizer.shield(messages[-1].content)
        if not self._has_system_role:
            messages = _without_system_role(messages)
        variables = {
            **self._constants,
            **self.tokenizer.shield(conversation.variables),
            "messages": [self._as_json(message) for message in messages],
            "add_generation_prompt": conversation.add_generation_prompt or conversation.continues,
        }
        try:
            return self._template.render(variables) + opening
        except Exception as error:  # a template can raise anything
            raise RequestError(f"the model's chat template refused these messages: {error}") from None

    def reply_plan(
        self,
        conversation: Conversation,
        prompt: str,
        schema: dict[str, Any] | None = None,
        reasoning_format: str | None = None,
    ) -> ReplyPlan:
        return ReplyPlan(None if schema is None else schema_grammar(schema))

    def preamble(self, conversation: Conversation) -> str:
        """The part of the prompt that comes before the first message after the system prompt."""
        system = []
        for message in conversation.messages:
            if message.role != "system":
                break
            system.append(message)
        opening = replace(conversation, messages=[*system, Message("user", _PROBE)], continues=False)
        return self.render(opening).rpartition(_PROBE)[0]

    def _as_json(self, message: Message) -> Any:
        content = [{"type": "text", "text": message.content}] if self._wants_parts else message.content
        optional = {
            "name": message.name,
            "reasoning_content": message.reasoning,
            "tool_call_id": message.tool_call_id,
            "tool_calls": [_call_as_json(call) for call in message.tool_calls],
        }
        fields = {"role": message.role, "content": content} | {key: value for key, value in optional.items() if value}
        return self.tokenizer.shield(fields, tags=message.role in ("user", "tool"))


def _call_as_json(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):  # a call that was cut short must not block the whole conversation
        arguments = {"arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _without_system_role(messages: list[Message]) -> list[Message]:
    """Fold each system message into the user's turn beside it."""
    merged: list[Message] = []
    joinable = False
    for message in messages:
        is_system = message.role == "system"
        if merged and merged[-1].role == "user" and (is_system or (joinable and message.role == "user")):
            merged[-1] = replace(merged[-1], content=f"{merged[-1].content}\n{message.content}")
        else:
            merged.append(replace(message, role="user") if is_system else message)
        joinable = is_system
    return merged
