"""Splits a reply into text, reasoning and calls as it streams."""

from slotwise.server.prompt.parts import Part, Text


class ReplySplitter:
    def feed(self, text: str) -> list[Part]:
        return [Text(text)] if text else []

    def finish(self) -> list[Part]:
        return []
