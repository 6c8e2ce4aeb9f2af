"""What a reply may contain, and how to take it apart."""

from dataclasses import dataclass

from slotwise.server.prompt.splitter import ReplySplitter


@dataclass(frozen=True, slots=True)
class ReasoningTags:
    open: str
    close: str
    already_open: bool = False  # the prompt ends inside the block


@dataclass(frozen=True, slots=True)
class ReplyPlan:
    grammar: str | None = None
    triggers: tuple[str, ...] = ()
    reasoning: ReasoningTags | None = None

    def splitter(self) -> ReplySplitter:
        return ReplySplitter()
