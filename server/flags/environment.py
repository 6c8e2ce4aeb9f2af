"""Flags that are given as environment variables."""

import difflib
from collections.abc import Mapping
from typing import Any

from slotwise.server.flags.others import other_flags
from slotwise.server.flags.spec import FALSE, PREFIX, Flag, boolean, parse_value


def from_environment(environment: Mapping[str, str], flags: dict[str, Flag], ignored: dict[str, str]) -> dict[str, Any]:
    """The values by field. `ignored` gains each variable that has no effect, and why."""
    values = {}
    for name, flag in flags.items():
        if flag.env and (text := environment.get(flag.env)):
            values[flag.into or name] = parse_value(flag.env, text, flag.parse or boolean)
        if flag.negative_env and flag.negative_env in environment:
            values[name] = False
    known = {variable for flag in flags.values() for variable in (flag.env, flag.negative_env)}
    for other in other_flags():
        if other.env not in known and environment.get(other.env, "").lower() not in ("", *FALSE):
            other.set_aside(other.env, ignored)
        known.add(other.env)
    for variable in sorted(environment.keys() - known):
        if variable.upper().startswith(PREFIX):
            ignored[variable] = f"there is no such variable; {_suggestion(variable, flags)}"
    return values


def _suggestion(variable: str, flags: dict[str, Flag]) -> str:
    """People guess a variable from its flag, as in LLAMA_ARG_METRICS, so the flags' spellings are compared too."""
    advice = {}
    for flag in flags.values():
        for spellings, env in ((flag.spellings, flag.env), (flag.negations, flag.negative_env)):
            for spelling in spellings:
                advice[_stem(spelling)] = f"did you mean {env or f'the flag {spelling}, which has none'}?"
            if env:
                advice[_stem(env)] = f"did you mean {env}?"
    close = difflib.get_close_matches(_stem(variable), advice, n=1, cutoff=0.7)
    return advice[close[0]] if close else "see --help"


def _stem(name: str) -> str:
    return name.upper().removeprefix(PREFIX).lstrip("-").replace("-", "_")
