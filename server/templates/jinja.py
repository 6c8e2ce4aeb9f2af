"""The Jinja dialect that model files are written in. They are downloaded code, so they run sandboxed."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import ChainableUndefined, Template, TemplateError, Undefined, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from slotwise.server.templates.sandbox import BoundedEnvironment


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and means nothing here."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Absent(ChainableUndefined):
    """Templates take it for granted that every tool and parameter has a description and a type."""

    __slots__ = ()

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, this keeps keys in order and escapes no HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys, default=_plain
    )


def _plain(value: object) -> object:
    if isinstance(value, Iterator):
        return list(value)
    if isinstance(value, Undefined):
        return None
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


_environment = BoundedEnvironment(
    undefined=_Absent, trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
)
_environment.filters |= {"tojson": _to_json, "from_json": json.loads}
_environment.globals |= {
    "raise_exception": _raise_exception,
    "strftime_now": lambda pattern: datetime.now().strftime(pattern),
}


def compile_template(source: str) -> Template:
    return _environment.bounded(source)
