"""Finds the histories that a template refuses, or writes only in part, by rendering a few samples."""

from collections.abc import Callable
from dataclasses import fields, replace

from slotwise.server.conversation import Message, ToolCall
from slotwise.server.parsers.formats.calls import KEY_1
from slotwise.server.parsers.formats.recognition import CALL_IDS, TOOL_NAMES
from slotwise.server.templates.turns import Order

# A letter for each message: System, User, Assistant, Empty reply, Call, Words with a call, Parallel calls, Result,
# and a result with No id.
_SAMPLES = {
    "system_before_results": ("SUCR",),
    "words_with_calls": ("UWR",),
    "words_with_old_calls": ("UWRAU",),
    "repeated_ids": ("UCRCR", "UPNNCR"),
    "unanswered_calls": ("UC", "UCU", "UCA", "UCCR"),
    "user_after_calls": ("UCRU",),
    "repeats": ("UU", "UAAU", "UACR", "UUA"),
    "any_opening": ("AU", "SAU", "CRU"),
    "no_user": ("", "S", "SA", "CR"),
    "empty_replies": ("UEU",),
    "stray_results": ("RU", "UR", "URU", "UARU", "UCRR", "UCUR", "URRUR"),
}
_TEXTS = {
    "E": "",
    "C": "C",
    "P": "C",
    "W": "TC",
}  # which have other texts than their content: T is the content, and C a call
_STRICTEST = Order(**{field.name: False for field in fields(Order)})


def learn_order(render: Callable[..., str]) -> Order:
    """Starts from the strictest order, and allows each thing that does no harm.

    `render(messages, order=...)` gives a prompt, or "" if the template refuses.
    """

    def whole(sample: str, order: Order) -> bool:
        prompt = render([_message(letter, index) for index, letter in enumerate(sample)], order=order)
        texts = (f"ZQ{index}{kind}" for index, letter in enumerate(sample) for kind in _TEXTS.get(letter, "T"))
        return bool(prompt) and all(text in prompt for text in texts)

    order = _STRICTEST
    for name, samples in _SAMPLES.items():
        looser = replace(order, **{name: True})
        if all(whole(sample, looser) or not whole(sample, order) for sample in samples):
            order = looser
    return order


def _message(letter: str, index: int) -> Message:
    text = f"ZQ{index}T" if "T" in _TEXTS.get(letter, "T") else ""
    if letter in "CWP":
        ids = CALL_IDS[1::-1] if letter == "P" else CALL_IDS[:1]
        calls = tuple(ToolCall(id, TOOL_NAMES[0], f'{{"{KEY_1}": "ZQ{index}C"}}') for id in ids)
        return Message("assistant", text, tool_calls=calls)
    if letter in "RN":
        return Message("tool", text, tool_call_id=CALL_IDS[0] * (letter == "R"))
    return Message("system" if letter == "S" else "user" if letter == "U" else "assistant", text)
