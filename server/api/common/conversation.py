"""What the dialects that carry a conversation share: messages with images, tools, and the reasoning fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

from pydantic import Field, model_validator

from slotwise.server.api.common.documents import unreadable
from slotwise.server.api.common.images import load_images
from slotwise.server.api.common.options import GenerationBody, TokenLimit
from slotwise.server.api.http.routing import Json
from slotwise.server.conversation import IMAGE_MARK, Conversation, Message, Role, Tool, ToolCall
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.generate import Options, refuse_unless_generating

ToolMode = Literal["auto", "none", "required"]


@dataclass(frozen=True, slots=True)
class ImageUrl:
    url: str


@dataclass(slots=True)
class Turn:
    """A message whose images have yet to be loaded."""

    role: Role
    parts: list[str | ImageUrl] = field(default_factory=list)
    name: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    call_id: str = ""

    @property
    def content(self) -> str:
        """The parts joined, with a line break between two texts but not beside an image."""
        pieces = []
        for index, part in enumerate(self.parts):
            if isinstance(part, ImageUrl):
                pieces.append(IMAGE_MARK)
            else:
                pieces.append("\n" + part if index and isinstance(self.parts[index - 1], str) else part)
        return "".join(pieces)


@dataclass(frozen=True, slots=True)
class Toolbox:
    tools: Sequence[Tool] = ()
    mode: ToolMode = "auto"
    named: str = ""
    parallel: bool = True


def only_tools(tools: Sequence[Tool], allowed: Sequence[str]) -> list[Tool]:
    names = set(allowed)
    if unknown := names - {tool.name for tool in tools}:
        raise RequestError(f"tool_choice: {min(unknown)!r} is not among the tools")
    return [tool for tool in tools if tool.name in names]


class ConversationBody(GenerationBody):
    chat_template_kwargs: Json = {}
    reasoning_effort: str = Field("", description="`none` turns reasoning off; any other value goes to the template")
    reasoning_format: str | None = None
    reasoning_budget_tokens: TokenLimit | None = None
    thinking_budget_tokens: TokenLimit = -1
    reasoning_budget_message: str | None = Field(None, max_length=4096)

    def options(self, owner: str, logprobs: int | None = None) -> Options:
        budget = self.reasoning_budget_tokens
        return replace(
            super().options(owner, logprobs),
            reasoning_format=self.reasoning_format,
            reasoning_budget=self.thinking_budget_tokens if budget is None else budget,
            reasoning_budget_message=self.reasoning_budget_message,
        )

    async def assemble(
        self, runtime: Runtime, turns: Sequence[Turn], toolbox: Toolbox, effort: str = "", thinking: bool | None = None
    ) -> Conversation:
        """`effort` and `thinking` are for a dialect that has its own fields for them."""
        refuse_unless_generating(runtime)
        if not turns:
            raise RequestError("the conversation has no messages", field="messages")
        variables = dict(self.chat_template_kwargs)
        switch = variables.pop("enable_thinking", None)
        if not isinstance(switch, bool | None):
            raise RequestError("chat_template_kwargs.enable_thinking: must be true or false")
        effort = effort or self.reasoning_effort
        return Conversation(
            await load_messages(runtime, turns),
            continues=runtime.settings.prefill_assistant and is_open_ended(turns[-1]),
            variables=variables,
            tools=tuple(toolbox.tools),
            tool_choice="required" if toolbox.named else toolbox.mode,
            named_tool=toolbox.named,
            parallel_tool_calls=toolbox.parallel,
            thinking=False if effort == "none" else switch if thinking is None else thinking,
            reasoning_effort="" if effort == "none" else effort,
        )


class OneReplyBody(ConversationBody):
    """For a dialect whose replies have no place for several choices or for probabilities."""

    @model_validator(mode="before")
    @classmethod
    def _merge_extra_params(cls, data: Any) -> Any:
        extra = data.get("extra_params") if isinstance(data, dict) else None
        if not isinstance(extra, dict | None):
            raise ValueError("extra_params must be an object")
        return data | extra if extra else data

    @model_validator(mode="after")
    def _refuse_more(self) -> "OneReplyBody":
        if (self.n_cmpl or self.n) > 1 or self.n_probs:
            raise ValueError("n and n_probs are not supported on this route: use /v1/chat/completions")
        return self


def is_open_ended(turn: Turn) -> bool:
    return turn.role == "assistant" and not turn.calls


def _without_images(turn: Turn) -> Turn:
    return replace(turn, parts=[unreadable("an image") if isinstance(part, ImageUrl) else part for part in turn.parts])


async def load_messages(runtime: Runtime, turns: Sequence[Turn]) -> list[Message]:
    if runtime.projector is None:
        turns = [_without_images(turn) if turn.role == "tool" else turn for turn in turns]
    urls = [[part.url for part in turn.parts if isinstance(part, ImageUrl)] for turn in turns]
    images = iter(await load_images(runtime, [url for some in urls for url in some]) if any(urls) else ())
    messages = []
    for turn, own in zip(turns, urls, strict=True):
        loaded = tuple(islice(images, len(own)))
        messages.append(
            Message(turn.role, turn.content, turn.name, turn.reasoning, tuple(turn.calls), turn.call_id, loaded)
        )
    return messages
