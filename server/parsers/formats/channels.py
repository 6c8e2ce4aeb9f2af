"""How a reply sets its reasoning apart from its answer: with a pair of tags, or as messages on several channels."""

import re
from dataclasses import dataclass

from slotwise.server.parsers.formats.calls import NAME


@dataclass(frozen=True, slots=True)
class Channels:
    think: str = ""
    end_think: str = ""
    restart: str = ""  # begins each further message of one reply
    answer: str = ""
    end_answer: str = ""
    asides: tuple[str, ...] = ()  # other headers of text for the user
    call_headers: tuple[str, ...] = ()  # what the model writes, where its template writes something else

    @property
    def wrappers(self) -> tuple[str, ...]:
        """Texts that stand around an answer and are no part of it."""
        return tuple(text for text in (self.restart, self.answer, self.end_answer, *self.asides) if text)

    @property
    def delimiters(self) -> tuple[str, ...]:
        return (*((self.think, self.end_think) if self.think else ()), *self.wrappers)


_HARMONY = Channels(
    "<|channel|>analysis<|message|>",
    "<|end|>",
    restart="<|start|>assistant",
    answer="<|channel|>final<|message|>",
    asides=("<|end|>", "<|channel|>commentary<|message|>", "<|channel|>final <|constrain|>json<|message|>"),
    call_headers=tuple(
        f"{address}{kind}<|message|>"
        for channel in ("<|channel|>commentary", "<|channel|>analysis")
        for address in (f"{channel} to=functions.{NAME}", f"to=functions.{NAME}{channel}")
        for kind in (" <|constrain|>json", "<|constrain|>json", " json", "")
    ),
)
_COHERE = ("<|START_THINKING|>", "<|END_THINKING|>")

# Each with the text that gives its templates away.
_KNOWN = {
    "<|channel|>final": _HARMONY,
    "to=self<|message|>": Channels("to=self<|message|>", "<|eom|>", "<|start|>assistant", "to=user<|message|>"),
    "<|content_thinking|>": Channels(
        "<|content_thinking|>", "<|end_message|>", "<|message_model|>", "<|content_text|>", "<|end_message|>"
    ),
    "assistant<|think|>": Channels("<|think|>", "<|end|>", "<|begin|>assistant", "<|content|>"),
    "<|open|>think<|sep|>": Channels(
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|>",
        answer="<|open|>response<|sep|>",
        end_answer="<|close|>response<|sep|>",
        asides=("<|close|>message<|sep|>",),
    ),
    "<|START_TEXT|>": Channels(*_COHERE, answer="<|START_TEXT|>", end_answer="<|END_TEXT|>"),
    "<|START_RESPONSE|>": Channels(*_COHERE, answer="<|START_RESPONSE|>", end_answer="<|END_RESPONSE|>"),
    "<|channel>thought": Channels("<|channel>thought", "<channel|>"),
    "[THINK]": Channels("[THINK]", "[/THINK]"),
    "<|inner_prefix|>": Channels("<|inner_prefix|>", "<|inner_suffix|>"),
    "[BEGIN FINAL RESPONSE]": Channels(
        "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", asides=("[END FINAL RESPONSE]",)
    ),
    ">>>all\n": Channels(answer="all\n"),
}
_THINK_TAG = re.compile(r"</((?:\w+[:|])?think(?::\w+)?)>")


def find_channels(evidence: str) -> Channels:
    """From a template's renderings, its source and the model's tags."""
    for sign, channels in _KNOWN.items():
        if sign in evidence:
            return channels
    found = _THINK_TAG.search(evidence)
    return Channels(f"<{found[1]}>", found[0]) if found else Channels()
