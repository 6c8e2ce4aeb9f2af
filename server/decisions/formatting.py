"""How a request's JSON values are written before the model's template sees them."""

import json
import re
from collections.abc import Callable
from typing import Any, Protocol

from slotwise.server.decisions.items import Item
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.llama.step.marks import mask_token
from slotwise.slots.step import Limits

_BARRED = re.compile(r"<\|([A-Za-z0-9_]+)\|>")


def sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: sorted_keys(value[key]) for key in sorted(value)}
    return [sorted_keys(item) for item in value] if isinstance(value, list) else value


def compact_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _edited(value: Any, edit: Callable[[str], str], keys: bool = True) -> Any:
    if isinstance(value, dict):
        return {edit(key) if keys else key: _edited(item, edit, keys) for key, item in value.items()}
    if isinstance(value, list):
        return [_edited(item, edit, keys) for item in value]
    return edit(value) if isinstance(value, str) else value


def _break_bars(text: str) -> str:
    return _BARRED.sub("<\N{BROKEN BAR}\\1\N{BROKEN BAR}>", text)


def _alternatives(texts: list[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class Served(Protocol):
    """The part of a Runtime that a formatter needs."""

    vocabulary: Vocabulary
    limits: Limits


class Formatter:
    """Leaves values as they are."""

    def __init__(self, runtime: Served) -> None:
        self._vocabulary = runtime.vocabulary

    def value(self, value: Any) -> Any:
        return value

    def state(self, state: Any) -> Any:
        return self.value(state)

    def instructions(self, item: Item) -> Any:
        return self.value(item.instructions)

    def description(self, item: Item, key: str) -> Any:
        return None if item.options[key] is None else self.value(item.options[key])


class SortedKeys(Formatter):
    def value(self, value: Any) -> Any:
        return sorted_keys(value)


class BrokenBars(Formatter):
    def value(self, value: Any) -> Any:
        return _edited(value, _break_bars)


class BlankMasks(Formatter):
    def value(self, value: Any) -> Any:
        mask = self._vocabulary.text(mask_token(self._vocabulary))
        return _edited(value, lambda text: text.replace(mask, " "), keys=False)


class ZeroWidthBreaks(Formatter):
    def __init__(self, runtime: Served) -> None:
        super().__init__(runtime)
        control = [text for text, token in self._vocabulary.special.items() if token.control and len(text) > 1]
        self._first_character = re.compile(f"(?=(?:{_alternatives(control)})).", re.DOTALL)

    def value(self, value: Any) -> Any:
        return _edited(value, lambda text: self._first_character.sub("\\g<0>\N{ZERO WIDTH SPACE}", text))


class Outline(Formatter):
    """JSON as indented `key: value` and `- item` lines."""

    def value(self, value: Any) -> str:
        return _break_bars(self._outline(value, ""))

    def _outline(self, value: Any, indent: str) -> str:
        deeper = indent + "  "
        if isinstance(value, list):
            return "\n".join(f"{indent}- " + self._outline(item, deeper).lstrip(" \t\n\r") for item in value)
        if isinstance(value, dict):
            return "\n".join(
                f"{indent}{key}:" + ("\n" if isinstance(item, list | dict) else " ") + self._outline(item, deeper)
                for key, item in value.items()
            )
        return "" if value is None else str(value)


class QuotedJson(Formatter):
    """Everything as text, in which the angle brackets of special tokens are JSON escapes."""

    LONGEST_STATE = 32000  # tokens

    def __init__(self, runtime: Served) -> None:
        super().__init__(runtime)
        self._special = re.compile(_alternatives(list(self._vocabulary.special)))
        self._window = runtime.limits.window

    def value(self, value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return self._special.sub(lambda found: found[0].replace("<", "\\u003c").replace(">", "\\u003e"), text)

    def state(self, state: Any) -> str:
        text = compact_json(state)
        # In a smaller window even the cut state is refused, and the error should give its true size.
        return self.value(self._head_and_tail(text) if self._window > self.LONGEST_STATE else text)

    def instructions(self, item: Item) -> str:
        value = item.instructions
        return self.value((value if isinstance(value, str) else json.dumps(value, indent=1)).lstrip())

    def description(self, item: Item, key: str) -> Any:
        text = self.value(item.options[key]) if item.kind == "score" else super().description(item, key)
        shown = self.value(key) if text is None and item.kind == "choice" else text
        if key == next(reversed(item.options)) and shown and shown[-1].isspace():
            return shown.rstrip() or " "  # it ends the turn, which was stripped in training
        return text

    def _head_and_tail(self, text: str) -> str:
        tokens, half = self._vocabulary.tokenize(text, parse_special=True), self.LONGEST_STATE // 2
        if len(tokens) <= self.LONGEST_STATE:
            return text
        ends = [b"".join(self._vocabulary.pieces[token] for token in end) for end in (tokens[:half], tokens[-half:])]
        return "\n...\n".join(end.decode(errors="replace") for end in ends)
