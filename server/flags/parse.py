"""The command line, the environment and the file of --config, to Settings."""

import difflib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from slotwise.server.errors import StartupError
from slotwise.server.flags.config import from_file, without_overridden
from slotwise.server.flags.environment import from_environment
from slotwise.server.flags.others import other_flags
from slotwise.server.flags.spec import Flag, boolean, parse_value
from slotwise.server.flags.table import Settings
from slotwise.slots.sampling import SAMPLING_FIELDS, Sampling

S = TypeVar("S", bound=Settings)

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def flags_of(kind: type[Settings]) -> dict[str, Flag]:
    return {field.name: field.metadata["flag"] for field in fields(kind) if "flag" in field.metadata}


def parse_settings(
    arguments: Sequence[str], environment: Mapping[str, str], kind: type[S], file_values: dict[str, Any] | None = None
) -> S:
    """`kind` is Settings, or a subclass that adds a mode's own flags. `file_values` come from a file already read."""
    flags = flags_of(kind)
    ignored: dict[str, str] = {}
    operands: list[str] | None = [] if hasattr(kind, "operands") else None  # the words that are no flags
    values = from_environment(environment, flags, ignored) | _from_arguments(list(arguments), flags, ignored, operands)
    if file_values is None:
        file_values = from_file(values["config"], flags, ignored) if "config" in values else {}
    values |= without_overridden(file_values, values.keys())
    if values.get("ctx_size") == 0:  # unlike no -c at all, this asks for the whole trained length
        values.setdefault("fit_ctx", sys.maxsize)
    if operands:
        values["operands"] = tuple(operands)
    is_router = _starts_router(values, flags, ignored)
    warnings = tuple(f"{name} has no effect: {why}" for name, why in ignored.items())
    settings = kind(
        **values, warnings=warnings, arguments=tuple(arguments), file_values=file_values, is_router=is_router
    )
    if settings.parallel == 0:
        raise StartupError("--parallel 0: there must be at least one slot")
    try:
        Sampling().updated(sampling_choices(settings))
    except ValueError as error:
        raise StartupError(str(error)) from None
    if settings.adapters_start_off:
        return replace(settings, adapters=tuple((path, 0.0) for path, _ in settings.adapters))
    return settings


def sampling_choices(settings: Settings) -> dict[str, Any]:
    """The sampler settings that the user gave."""
    chosen = {name: getattr(settings, name, None) for name in SAMPLING_FIELDS}
    chosen["samplers"] = settings.sampler_letters or settings.samplers
    return {name: value for name, value in chosen.items() if value is not None}


def _from_arguments(
    arguments: list[str], flags: dict[str, Flag], ignored: dict[str, str], operands: list[str] | None
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, spelling, text in split_arguments(arguments, flags, ignored, operands):
        flag = flags[name]
        name = flag.into or name
        if flag.parse is None:
            values[name] = (text is None or parse_value(spelling, text, boolean)) == (spelling in flag.spellings)
        else:
            value = parse_value(spelling, text or "", flag.parse)
            values[name] = values.get(name, ()) + value if flag.adds else value
    return values


def split_arguments(
    arguments: list[str], flags: dict[str, Flag], ignored: dict[str, str], operands: list[str] | None = None
) -> Iterator[tuple[str, str, str | None]]:
    """Each flag's field, its spelling, and the text of its value if it has one."""
    names = {spelling: name for name, flag in flags.items() for spelling in flag.spellings + flag.negations}
    others = {spelling: other for other in other_flags() for spelling in other.spellings}
    while arguments:
        if operands is not None and not arguments[0].startswith("-"):
            operands.append(arguments.pop(0))
            continue
        spelling, has_value, text = arguments.pop(0).partition("=")
        if spelling.startswith("--"):
            spelling = spelling.replace("_", "-")
        if spelling not in names:
            if spelling not in others:
                raise StartupError(_unknown(spelling, list(names)))
            others[spelling].set_aside(spelling, ignored)
            if others[spelling].takes_value and not has_value:
                _take_text(spelling, Flag((), "", placeholder="see llama-server's manual"), arguments)
            continue
        flag = flags[names[spelling]]
        if flag.parse and not has_value:
            text = _take_text(spelling, flag, arguments)
        if flag.takes_scale and arguments and _NUMBER.fullmatch(arguments[0]):
            text += f":{arguments.pop(0)}"
        yield names[spelling], spelling, text if flag.parse or has_value else None


def _starts_router(values: dict[str, Any], flags: dict[str, Flag], ignored: dict[str, str]) -> bool:
    given = {name: flags[name].spellings[0] for name in values if name.startswith("models_")}
    lists = [given[name] for name in ("models_dir", "models_preset") if values.get(name)]
    if values.get("model") or values.get("hf_repo"):
        if lists:
            raise StartupError(f"{lists[0]} serves several models, and -m or -hf names one: leave out either")
    elif lists or given.keys() & {"models_max", "models_allow"}:
        return True
    ignored.update(dict.fromkeys(given.values(), "one model is served; --models-dir serves several"))
    return False


def _take_text(spelling: str, flag: Flag, arguments: list[str]) -> str:
    if flag.bare and (not arguments or re.match(r"-\D", arguments[0])):
        return flag.bare
    if not arguments:
        raise StartupError(f"{spelling} needs a value: {flag.placeholder}")
    return arguments.pop(0)


def _unknown(spelling: str, names: list[str]) -> str:
    if not spelling.startswith("-"):
        return f"unexpected argument {spelling!r}; see --help"
    close = difflib.get_close_matches(spelling, names, n=1)
    return f"unknown flag {spelling}; " + (f"did you mean {close[0]}?" if close else "see --help")
