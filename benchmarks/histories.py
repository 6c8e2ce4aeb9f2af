"""The histories that a client can hold, and what a chat template makes of each.

A shape has a letter for each message:

    S system    U user    A a reply    E an empty reply    T a reply that is only reasoning
    C a call    W a call with words    P two calls at once    O two calls with odd ids
    D a call with the id that every D has
    R the result of the oldest call that has none, or else of a call that was trimmed away
"""

import random
from dataclasses import replace
from itertools import product
from os.path import commonprefix

from slotwise.server.conversation import Conversation, Message, Tool, ToolCall
from slotwise.server.errors import RequestError

LETTERS = "SUAETCWPODR"
EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max", "unheard-of")
COMMON = (
    *("S", "SS", "SSU", "US", "USU", "UASU", "UASAU", "SUCRSU", "UCSR"),
    *("UU", "UAAU", "AU", "SAU", "A", "SA", "UEU", "UTU", "EU"),
    *("R", "RU", "SRAU", "UAR", "URU", "CRU", "SCR", "UCU", "UCAU", "UCCRR", "UCUR", "UPRU", "UCRR"),
    *("SUCR", "UCRU", "UCREU", "UWRAU", "UAWR", "UPRRAU", "UORRAU", "UORRORR", "UDRDR"),
)
LOOK = Tool("look", "Look a word up", {"type": "object", "properties": {"word": {"type": "string"}}})
_ODD_IDS = (("", ""), ("same", "same"), ("fonction.é:0", "x" * 300))


def every_shape():
    """The common ones, all of up to three messages, and some long ones."""
    short = ("".join(letters) for length in (1, 2, 3) for letters in product("SUAECWR", repeat=length))
    chance = random.Random(0)
    long = ("".join(chance.choices(LETTERS + "UURR", k=chance.randint(4, 12))) for _ in range(100))
    return list(dict.fromkeys([*COMMON, *short, *long]))


def history(shape):
    """The messages, and the texts that must reach the prompt."""
    messages, texts, waiting = [], [], []

    def text():
        texts.append(f"ZQ{len(texts)}X")
        return texts[-1]

    for index, letter in enumerate(shape):
        if letter in "CWPOD":
            usual = [f"call_{index}_{n}" for n in range(1 + (letter == "P"))]
            ids = {"O": _ODD_IDS[index % 3], "D": ["call_0"]}.get(letter, usual)
            content = text() if letter == "W" else ""
            calls = tuple(ToolCall(id, LOOK.name, f'{{"word": "{text()}"}}') for id in ids)
            messages.append(Message("assistant", content, tool_calls=calls))
            waiting += ids
        elif letter == "R":
            messages.append(Message("tool", text(), tool_call_id=waiting.pop(0) if waiting else "trimmed"))
        elif letter in "ET":
            messages.append(Message("assistant", reasoning="Hm." * (letter == "T")))
        else:
            messages.append(Message({"S": "system", "U": "user", "A": "assistant"}[letter], text()))
    return messages, texts


def conversation(shape, tools):
    return Conversation(history(shape)[0], continues=shape[-1] in "AET", tools=(LOOK,) if tools else ())


def fault(template, shape, tools, effort=""):
    """What is wrong with the prompt, if anything."""
    try:
        prompt = template.render(replace(conversation(shape, tools), reasoning_effort=effort))
    except RequestError as error:
        return str(error)
    return next((f"it drops {text}" for text in history(shape)[1] if text not in prompt), "")


def faults(template, shapes):
    """For each shape with tools and without, and for each effort: its name, and its fault if it has one."""
    for shape, tools in product(shapes, (False, True)):
        yield shape + " with tools" * tools, fault(template, shape, tools)
    for effort in EFFORTS:
        yield f"effort {effort}", fault(template, "U", False, effort)


def previous(shape):
    """The history of the client's request before this one, which ended before the assistant next spoke."""
    return shape[:-1].rstrip("AETCWPOD")


def keeps_prefix(template, shape, tools):
    """Whether the prompt is the same as the previous request's, as far as that one's last text."""
    try:
        earlier, later = (template.render(conversation(letters, tools)) for letters in (previous(shape), shape))
    except RequestError:
        return False
    shared = commonprefix([earlier, later])  # noqa: RUF071
    return all(text in shared for text in history(previous(shape))[1])
