"""Finds a template's call format by having it render calls whose every part is recognisable."""

import re
from collections.abc import Callable
from typing import Any

from slotwise.server.parsers.formats import gemma, json_object, pythonic, tagged
from slotwise.server.parsers.formats.calls import ID, KEY_1, KEY_2, NAME, NUMBER, SAMPLE, VALUE_1, VALUE_2, CallFormat
from slotwise.server.parsers.formats.channels import Channels

TOOL_NAMES = ("zqtoola", "zqtoolb")
CALL_IDS = ("zqcall001", "zqcall002")

_STYLES = (json_object.recognise, pythonic.recognise, gemma.recognise, tagged.recognise)
_HOLES = dict.fromkeys(TOOL_NAMES, NAME) | dict.fromkeys(CALL_IDS, ID)
_READABLE = {
    TOOL_NAMES[0]: "tool_name",
    CALL_IDS[0]: "call00001",
    KEY_1: "parameter_1",
    VALUE_1: "value 1",
    KEY_2: "parameter_2",
    VALUE_2: "value 2",
}


def recognise(render: Callable[[list[dict[str, Any]]], str], channels: Channels) -> CallFormat | None:
    """`render` gives what a model would write to make calls with these arguments, or nothing."""
    found = next(filter(None, (style(lambda arguments: render([arguments])) for style in _STYLES)), None)
    if found is None:
        return None
    style, arguments = found
    one = render([SAMPLE])
    two = render([SAMPLE, SAMPLE]).split(arguments)
    pieces = two if len(two) == 3 else one.split(arguments, 1)
    first, *between, last = map(_frame, pieces)
    if NAME not in first:
        return None
    firsts = [first, *channels.call_headers]
    if first.startswith('{"name"'):  # Llama 3 often copies this key from the list of tools
        firsts.append('{"type": "function", ' + first[1:])
    example = _replaced(one.partition(arguments)[0] + arguments + pieces[-1], _READABLE)
    return CallFormat(style, tuple(dict.fromkeys(firsts)), between[0] if between else None, last, example)


def _frame(text: str) -> str:
    return re.sub(r'(?<=[":])\d(?=["<])', NUMBER, _replaced(text, _HOLES))


def _replaced(text: str, replacements: dict[str, str]) -> str:
    return re.sub("|".join(replacements), lambda found: replacements[found[0]], text)
