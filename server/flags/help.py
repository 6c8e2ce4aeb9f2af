"""The table of flags as --help, and as docs/flags.md (`make docs`)."""

import textwrap
from collections.abc import Iterator
from dataclasses import Field, fields
from typing import Any

from slotwise.server.flags.spec import Flag
from slotwise.server.flags.table import SECTIONS, Settings
from slotwise.slots.sampling import Sampling

_USAGE = "usage: slotwise [mode] [flags]\n\nServes a language model. Flags are spelled as llama-server spells them."
_INDENT = " " * 8
_MARKDOWN_INTRODUCTION = """\
# Flags

<!-- Written by `make docs` from server/flags/table.py. -->

Flags are spelled as llama-server spells them. `--flag=value` works, and so do underscores for hyphens. A flag overrides
its environment variable, which overrides the [file of `--config`](install.md#a-file-of-flags). When a flag is repeated
the last one wins, unless it is marked as repeatable. `LLAMA_ARG_NO_<NAME>` turns off a switch that has a negative form.
llama-server's other flags are in [compatibility.md](compatibility.md)."""


def terminal_help(modes: dict[str, str], kind: type[Settings]) -> str:
    lines = [_USAGE, "\nModes", *(f"  {name:<11}{summary}" for name, summary in modes.items())]
    own = [base for base in kind.__mro__ if base not in Settings.__mro__]
    for section in (*own, *SECTIONS):
        lines.append(f"\n{section.__doc__}")
        for usage, text, env in _rows(section):
            lines.append(f"  {usage}" + (f"  [{env}]" if env else ""))
            lines += textwrap.wrap(text, 100, initial_indent=_INDENT, subsequent_indent=_INDENT)
    return "\n".join(lines)


def markdown_help() -> str:
    lines = [_MARKDOWN_INTRODUCTION]
    for section in SECTIONS:
        lines += ["", f"## {section.__doc__}", "", "| Flag | Meaning | Variable |", "|---|---|---|"]
        lines += [f"| `{usage}` | {text} | {env and f'`{env}`'} |" for usage, text, env in _rows(section)]
    return "\n".join(lines)


def _rows(section: Any) -> Iterator[tuple[str, str, str]]:
    for field in fields(section):
        if field.name not in section.__annotations__ or "flag" not in field.metadata:
            continue
        flag: Flag = field.metadata["flag"]
        usage = f"{', '.join(flag.spellings + flag.negations)} {flag.placeholder}".strip()
        notes = [note for note in (_default(field, flag), "repeatable" if flag.adds else "") if note]
        yield usage, flag.help + (f" ({'; '.join(notes)})" if notes else ""), flag.env


def _default(field: Field[Any], flag: Flag) -> str:
    value = getattr(Sampling(), field.name, None) if field.default is None else field.default
    if isinstance(value, bool):
        return f"default: {'on' if value else 'off'}" if flag.negations else ""
    if isinstance(value, tuple):
        value = " ".join(repr(item).strip("'") for item in value)
    return "" if value in (None, "") else f"default: {value}"


if __name__ == "__main__":
    print(markdown_help())
