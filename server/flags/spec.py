"""How a flag is declared, and the kinds of value that flags take."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from slotwise.server.errors import StartupError

T = TypeVar("T")

PREFIX = "LLAMA_ARG_"
TRUE = ("1", "on", "true", "enabled")
FALSE = ("0", "off", "false", "disabled")


@dataclass(frozen=True, slots=True)
class Flag:
    spellings: tuple[str, ...]
    help: str
    env: str = ""
    parse: Callable[[str], Any] | None = None  # a switch has none
    placeholder: str = ""
    negations: tuple[str, ...] = ()
    adds: bool = False  # repeating it extends a tuple; otherwise the last one wins
    into: str = ""  # the field of another flag, of which this is a second form
    bare: str = ""  # the value when none follows
    takes_scale: bool = False  # "VALUE 0.5" means "VALUE:0.5"

    @property
    def negative_env(self) -> str:
        """The variable that turns a switch off by being there."""
        return self.env.replace(PREFIX, f"{PREFIX}NO_") if self.negations and PREFIX in self.env else ""

    @property
    def takes_folder(self) -> bool:
        return self.placeholder in ("DIR", "FOLDER")

    @property
    def takes_path(self) -> bool:
        return self.takes_folder or self.placeholder.startswith(("FILE", "PATH"))

    @property
    def takes_json(self) -> bool:
        return self.placeholder in ("JSON", "SCHEMA")

    @property
    def choices(self) -> tuple[str, ...]:
        """The words that it takes, if they are few."""
        words: dict[object, tuple[str, ...]] = {boolean: ("on", "off"), on_off_auto: ("on", "off", "auto")}
        return getattr(self.parse, "choices", words.get(self.parse, ()))


def option(
    usage: str, parse: Callable[[str], Any], default: T, help: str, env: str = "", kw_only: bool = False, **traits: Any
) -> T:
    """A flag that takes a value. `usage` is its spellings and then a placeholder: "-c --ctx-size N".

    `traits` are further fields of Flag, such as `adds`. A new flag is `kw_only`, so that the positional arguments of
    Settings keep their places.
    """
    *spellings, placeholder = usage.split()
    flag = Flag(tuple(spellings), help, _variable(env), parse, placeholder, **traits)
    return field(default=default, kw_only=kw_only, metadata={"flag": flag})


def switch(usage: str, default: T, help: str, env: str = "", kw_only: bool = False) -> T:
    """A flag without a value. `usage` is the spellings that turn it on, a bar, and those that turn it off."""
    on, _, off = usage.partition("|")
    flag = Flag(tuple(on.split()), help, _variable(env), negations=tuple(off.split()))
    return field(default=default, kw_only=kw_only, metadata={"flag": flag})


def _variable(env: str) -> str:
    """Most variables share llama-server's prefix; a leading $ marks a whole name."""
    return env[1:] if env.startswith("$") else env and f"{PREFIX}{env}"


def parse_value(source: str, text: str, parse: Callable[[str], T]) -> T:
    """`source` is the flag, variable or key that gave the text."""
    try:
        return parse(text)
    except (ValueError, OSError, RecursionError) as error:
        raise StartupError(f"{source} {text!r}: {error}") from None


def integer(low: int = -(2**31), high: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            raise ValueError("expected a whole number") from None
        if not low <= value <= high:
            raise ValueError(f"expected a number from {low} to {high}")
        return value

    return parse


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("expected a number")
    return value


def positive(text: str) -> float:
    if not 1e-30 < (value := number(text)) < 1e30:  # the engine holds it, or its inverse, as a float32
        raise ValueError("expected a number above 0")
    return value


def boolean(text: str) -> bool:
    if text.lower() not in TRUE + FALSE:
        raise ValueError("expected on or off")
    return text.lower() in TRUE


def on_off_auto(text: str) -> str:
    if text.lower() in ("auto", "-1"):
        return "auto"
    if text.lower() not in TRUE + FALSE:
        raise ValueError("expected on, off or auto")
    return "on" if boolean(text) else "off"


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text.lower()

    vars(parse)["choices"] = choices
    return parse


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def escaped(text: str) -> tuple[str]:
    """One string of a list, in which \\n and its like stand for their characters."""
    return (text.encode("latin-1", "backslashreplace").decode("unicode_escape"),)
