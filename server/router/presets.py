"""llama-server's preset file: an INI section of flags for each model."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from slotwise.server.errors import StartupError
from slotwise.server.flags.others import other_flags
from slotwise.server.flags.parse import flags_of, parse_settings, split_arguments
from slotwise.server.flags.sections.router import RouterFlags
from slotwise.server.flags.spec import boolean, integer
from slotwise.server.flags.table import Settings
from slotwise.server.flags.text_files import read_text_file

EVERY_MODEL = "*"
FLAGS = flags_of(Settings)
_PASSED_OVER = {"host", "port", "metrics"}  # presets that were written for llama-server may have them
ROUTERS_OWN = (
    {one.name for one in fields(RouterFlags)} - {"sleep_idle_seconds"}
    | {"api_keys", "api_key_file", "ssl_key_file", "ssl_cert_file", "api_prefix", "static_path", "host", "port"}
    | {"cors_origins", "cors_methods", "cors_headers", "cors_credentials", "shutdown_timeout", "config", "lessons"}
)
_TRAITS = {"load-on-startup": boolean, "stop-timeout": integer(0), "dedup-cache-models": boolean, "pin": boolean}

# By the field of Settings that they set, so that `|` overrides: each flag's spelling, and its value if it has one.
Options = dict[str, list[tuple[str, str | None]]]


@dataclass(slots=True)
class Section:
    options: Options = field(default_factory=dict)
    traits: dict[str, Any] = field(default_factory=dict)  # the keys that are no flags


def options_of(arguments: Iterable[str]) -> Options:
    options: Options = {}
    for name, spelling, text in split_arguments(list(arguments), FLAGS, {}):
        options.setdefault(name, []).append((spelling, text))
    return options


def arguments_of(options: Options) -> list[str]:
    return [flag if text is None else f"{flag}={text}" for given in options.values() for flag, text in given]


def canonical_name(name: str) -> str:
    """A quant after the last colon is written as the cache's entries have it: `:ud-q4_k_xl` is `:Q4_K_XL`."""
    repo, colon, quant = name.rpartition(":")
    return f"{repo}:{re.split(r'[-.]', quant)[-1].upper()}" if colon else name


def read_presets(path: str, known: Container[str] = ()) -> tuple[dict[str, Section], list[str]]:
    """The sections by name, and warnings. configparser's comments, continued lines and repeated sections differ."""
    sections: dict[str, Section] = {}
    warnings: list[str] = []
    name = "default"
    for number, written in enumerate(read_text_file(path, "--models-preset").split("\n"), 1):
        line = re.split("[;#]", written)[0].strip()
        key, equals, value = (part.strip() for part in line.partition("="))
        place = f"{path}, line {number}"
        try:
            if heading := re.fullmatch(r"\[\s*([^\]\s][^\]]*?)\s*\]", line):
                name = heading[1] if heading[1] in known else canonical_name(heading[1])  # Ollama's tags are no quants
                sections[name] = Section()
            elif line and not (key and equals):
                raise StartupError("expected [NAME] or KEY = VALUE")
            elif line and key != "version":
                warnings += [f"{place}: {text}" for text in _set(sections.setdefault(name, Section()), key, value)]
        except StartupError as error:
            raise StartupError(f"{place}: {error}") from None
        except ValueError as error:
            raise StartupError(f"{place}: {key} {value!r}: {error}") from None
    return sections, warnings


def _set(section: Section, key: str, value: str) -> tuple[str, ...]:
    """Returns any warnings."""
    if key in _TRAITS:
        section.traits[key] = _TRAITS[key](value)
        return ()
    argument = f"{_spelling(key)}={value}"
    options = options_of([argument])
    if options.keys() & _PASSED_OVER:
        return (f"{key} has no effect: only the command line sets it",)
    if options.keys() & ROUTERS_OWN:
        raise StartupError(f"{key} is for the whole router, so it belongs on the command line")
    section.options |= options
    return parse_settings([argument], {}, Settings).warnings


def _spelling(key: str) -> str:
    """A key is a flag without its dashes, or the flag's variable."""
    known = [(flag.spellings + flag.negations, flag.env) for flag in FLAGS.values()]
    for spellings, variable in known + [(other.spellings, other.env) for other in other_flags()]:
        if f"-{key}" in spellings:
            return f"-{key}"
        if key == variable:
            return spellings[0]
    return f"--{key}"
