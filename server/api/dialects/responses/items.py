"""The items of a Responses conversation, as turns."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import model_validator

from slotwise.server.api.common.conversation import ImageUrl, Turn
from slotwise.server.api.common.documents import file_text, unreadable
from slotwise.server.api.dialects.responses.tools import flat_name
from slotwise.server.api.http.routing import Body
from slotwise.server.conversation import ToolCall
from slotwise.server.errors import RequestError

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def _is_hosted(kind: str) -> bool:
    """Whether an item is another provider's record of a tool that it ran. The findings are in the message after it."""
    is_tool = kind.endswith(("_call", "_output")) or kind.startswith("mcp_")
    return is_tool and kind not in _CALLS + _OUTPUTS


class ItemPart(Body):
    type: str
    text: str | None = None
    refusal: str = ""
    image_url: str = ""
    filename: str = ""
    file_data: str = ""
    file_url: str = ""
    file_id: str = ""

    def content(self) -> str | ImageUrl:
        if self.type == "input_image":
            if not self.image_url and not self.file_id:
                raise RequestError("input: an input_image needs an image_url")
            return ImageUrl(self.image_url) if self.image_url else unreadable("an image")
        if self.type == "input_file":
            return file_text(self.filename or self.file_url or self.file_id, self.file_data)
        if self.type == "refusal":
            return self.refusal
        if self.type not in ("input_text", "output_text", "text"):
            raise RequestError(f"input: content of type {self.type!r} is not supported")
        if self.text is None:
            raise RequestError(f"input: an {self.type} part needs text")
        return self.text


class Item(Body):
    type: str = "message"
    id: str = ""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ItemPart] | None = None
    summary: list[ItemPart] = []
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: str = ""
    input: str = ""
    output: str | list[ItemPart] = ""

    @model_validator(mode="before")
    @classmethod
    def _pass_over_hosted(cls, data: Any) -> Any:
        """Each hosted tool has fields of its own shape."""
        return {"type": data["type"]} if isinstance(data, dict) and _is_hosted(str(data.get("type"))) else data

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or self.model_fields_set == {"id"}

    def as_call(self) -> ToolCall:
        if not self.name:
            raise RequestError(f"input: a {self.type} needs a name")
        custom = self.type == "custom_tool_call"
        arguments = json.dumps({"input": self.input}, ensure_ascii=False) if custom else self.arguments
        return ToolCall(self.call_id, flat_name(self.namespace, self.name), arguments)

    def thought(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text or "" for part in self.content or self.summary)


def _parts(content: str | list[ItemPart]) -> list[str | ImageUrl]:
    return [content] if isinstance(content, str) else [part.content() for part in content]


def as_turns(items: Iterable[Item]) -> list[Turn]:
    """The reasoning, text and calls of one reply are separate items, but one turn."""
    turns: list[Turn] = []

    def reply() -> Turn:
        if not turns or turns[-1].role != "assistant":
            turns.append(Turn("assistant"))
        return turns[-1]

    for item in items:
        if item.type == "message":
            if item.role is None or item.content is None:
                raise RequestError("input: a message needs a role and content")
            if item.role == "assistant":
                reply().parts += _parts(item.content)
            elif item.role == "user":
                turns.append(Turn("user", _parts(item.content)))
            elif [turn.role for turn in turns[:2]] == ["system"]:  # many templates take only one at the start
                turns[0].parts += _parts(item.content)
            else:
                turns.append(Turn("system", _parts(item.content)))
        elif item.type in _CALLS:
            reply().calls.append(item.as_call())
        elif item.type in _OUTPUTS:
            turns.append(Turn("tool", _parts(item.output), call_id=item.call_id))
        elif item.type == "reasoning":
            if thought := item.thought():
                reply().reasoning += thought
        elif not _is_hosted(item.type):
            raise RequestError(f"input: items of type {item.type!r} are not supported")
    return turns
