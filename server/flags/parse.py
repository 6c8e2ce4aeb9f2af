"""The command line and the environment, to Settings."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import Flag, boolean
from slotwise.server.flags.table import Settings
from slotwise.slots.sampling import SAMPLING_FIELDS, Sampling

S = TypeVar("S", bound=Settings)


def flags_of(kind: type[Settings]) -> dict[str, Flag]:
    return {field.name: field.metadata["flag"] for field in fields(kind)}


def parse_settings(arguments: Sequence[str], environment: Mapping[str, str], kind: type[S]) -> S:
    """`kind` is Settings, or a subclass that adds a mode's own flags."""
    flags = flags_of(kind)
    settings = kind(**_from_environment(environment, flags) | _from_arguments(list(arguments), flags))
    if settings.parallel == 0:
        raise StartupError("--parallel 0: there must be at least one slot")
    try:
        Sampling().updated(sampling_choices(settings))
    except ValueError as error:
        raise StartupError(str(error)) from None
    return settings


def sampling_choices(settings: Settings) -> dict[str, Any]:
    """The sampler settings that the user gave."""
    chosen = {name: getattr(settings, name, None) for name in SAMPLING_FIELDS}
    chosen["samplers"] = settings.sampler_letters or settings.samplers
    return {name: value for name, value in chosen.items() if value is not None}


def _from_environment(environment: Mapping[str, str], flags: dict[str, Flag]) -> dict[str, Any]:
    values = {}
    for name, flag in flags.items():
        if flag.env and (text := environment.get(flag.env)):
            values[name] = _value(flag.env, text, flag.parse or boolean)
        if flag.env and flag.negations and flag.env.replace("_ARG_", "_ARG_NO_") in environment:
            values[name] = False
    return values


def _from_arguments(arguments: list[str], flags: dict[str, Flag]) -> dict[str, Any]:
    names = {spelling: name for name, flag in flags.items() for spelling in flag.spellings + flag.negations}
    values: dict[str, Any] = {}
    while arguments:
        spelling, has_value, text = arguments.pop(0).partition("=")
        if spelling.startswith("--"):
            spelling = spelling.replace("_", "-")
        if spelling not in names:
            raise StartupError(_unknown(spelling, list(names)))
        name = names[spelling]
        flag = flags[name]
        if flag.parse is None:
            on = _value(spelling, text, boolean) if has_value else True
            values[name] = on == (spelling in flag.spellings)
            continue
        if not has_value:
            if not arguments:
                raise StartupError(f"{spelling} needs a value: {flag.placeholder}")
            text = arguments.pop(0)
        value = _value(spelling, text, flag.parse)
        values[name] = values.get(name, ()) + value if flag.adds else value
    return values


def _value(source: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        raise StartupError(f"{source} {text!r}: {error}") from None


def _unknown(spelling: str, names: list[str]) -> str:
    if not spelling.startswith("-"):
        return f"unexpected argument {spelling!r}; see --help"
    close = difflib.get_close_matches(spelling, names, n=1)
    return f"unknown flag {spelling}; " + (f"did you mean {close[0]}?" if close else "see --help")
