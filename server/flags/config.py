"""Flags that are given in the TOML file of --config, each under its name without the dashes."""

import difflib
import json
import os
import re
from collections.abc import Mapping, Set
from typing import Any

from slotwise.server.errors import StartupError
from slotwise.server.flags.others import other_flags
from slotwise.server.flags.spec import FALSE, PREFIX, Flag, boolean, parse_value
from slotwise.server.flags.text_files import read_text_file

_ESCAPE_FAULT = re.compile("hex value|[Ee]scaped")  # in tomllib's messages
_COMMAND_LINE_ONLY = ("config", "help", "version", "list_devices", "completion", "completion_bash")
# Each row holds different ways to say one thing, by their fields.
_ALTERNATIVES = (
    ({"model"}, {"hf_repo", "hf_file"}, {"models_dir", "models_preset"}),
    ({"draft_model"}, {"draft_repo"}),
    ({"system_prompt"}, {"system_prompt_file"}),
    ({"chat_template"}, {"chat_template_file"}),
    ({"grammar"}, {"grammar_file"}, {"json_schema"}, {"json_schema_file"}),
    ({"samplers"}, {"sampler_letters"}),
    ({"load_mode"}, {"mmap", "mlock", "direct_io"}),
    ({"verbosity"}, {"verbose"}, {"log_disable"}),
)


def from_file(path: str, flags: dict[str, Flag], ignored: dict[str, str]) -> dict[str, Any]:
    """The values by field. `ignored` gains each key that has no effect, and why."""
    import tomllib  # most starts read no file

    try:
        table = tomllib.loads(read_text_file(os.path.expanduser(path), "--config"))  # noqa: PTH111 (Path's may raise)
    except (ValueError, RecursionError) as error:
        advice = "; put text with backslashes in 'single quotes'" if _ESCAPE_FAULT.search(str(error)) else ""
        raise StartupError(f"--config {path}: it is not TOML: {error}{advice}") from None
    try:
        return _values(table, flags, ignored)
    except StartupError as error:
        raise StartupError(f"--config {path}: {error}") from None


def without_overridden(file_values: Mapping[str, Any], given: Set[str]) -> dict[str, Any]:
    """A flag or a variable also beats another way to say the same: -m beats the file's `hf-repo`."""
    beaten = set(given)
    for ways in _ALTERNATIVES:
        if chosen := [way for way in ways if way & given]:
            beaten.update(*(way for way in ways if way not in chosen))
    return {name: value for name, value in file_values.items() if name not in beaten}


def _values(table: dict[str, Any], flags: dict[str, Flag], ignored: dict[str, str]) -> dict[str, Any]:
    names = {_key(spelling): name for name, flag in flags.items() for spelling in flag.spellings + flag.negations}
    others = {_key(spelling): other for other in other_flags() for spelling in other.spellings}
    values: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for written, value in table.items():
        name = names.get(key := _key(written), "")
        if isinstance(value, dict) and not (name and flags[name].takes_json):
            raise StartupError(f"[{written}]: the file has no sections, so put every key at its top level")
        if name in _COMMAND_LINE_ONLY:
            raise StartupError(f"{written} belongs on the command line")
        if name:
            flag = flags[name]
            name, parsed = flag.into or name, _parse(written, value, flag)
            if keys.setdefault(name, written) != written and not flag.adds:
                raise StartupError(f"{keys[name]} and {written} set the same thing: leave out either")
            values[name] = values.get(name, ()) + parsed if flag.adds else parsed
        elif key not in others:
            raise StartupError(_unknown(written, list(names)))
        elif not (others[key].refused and str(value).lower() in FALSE):
            others[key].set_aside(written, ignored)
    return values


def _parse(key: str, value: Any, flag: Flag) -> Any:
    if flag.parse is None:
        return parse_value(key, _text(value, flag), boolean) == (_key(key) in map(_key, flag.spellings))
    if isinstance(value, bool) and not flag.choices:
        raise StartupError(f"{key} is not a switch: it takes {flag.placeholder}")
    if not isinstance(value, list):
        return parse_value(key, _text(value, flag), flag.parse)
    if not value or any(isinstance(item, list | dict) for item in value):
        raise StartupError(f"{key}: expected a list of one or more strings or numbers")
    parts = [parse_value(key, _text(item, flag), flag.parse) for item in value]
    if not isinstance(parts[0], tuple | list):
        raise StartupError(f"{key} takes one value, and not a list")
    if any(len(part) > 1 for part in parts):
        raise StartupError(f"{key}: an item of the list holds a separator; give each value as an item of its own")
    return sum(parts[1:], parts[0])


def _text(value: Any, flag: Flag) -> str:
    """The value as it would arrive from a shell."""
    if not isinstance(value, str):
        return json.dumps(value, default=str)
    return os.path.expanduser(value) if flag.takes_path else value  # noqa: PTH111


def _key(spelling: str) -> str:
    return spelling.replace("_", "-").lstrip("-")


def _unknown(key: str, known: list[str]) -> str:
    close = difflib.get_close_matches(_key(key.removeprefix(PREFIX)).lower(), known, n=1)
    return f"unknown key {key!r}; " + (f"did you mean {close[0]}?" if close else "see --help")
