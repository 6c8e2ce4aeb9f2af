"""Jinja's sandbox keeps a template away from Python. This adds limits on its time and on the size of what it builds."""

import threading
import time
from typing import Any

from jinja2 import Template, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from slotwise.slots.abandonment import stop_if_abandoned

SECONDS = 5.0  # of processor time for one rendering
LONGEST = 1 << 26  # characters or items in any one value
_PADDING = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs"})  # each builds text of any length at once

_rendering = threading.local()


def _checked(value: Any = None) -> Any:
    stop_if_abandoned()
    if time.thread_time() > _rendering.deadline:
        raise SecurityError(f"it ran for more than {SECONDS:g} seconds")
    if isinstance(value, str | list | tuple):
        _check_size(len(value))
    return value


def _check_size(size: int) -> None:
    if size > LONGEST:
        raise SecurityError(f"it built a value of more than {LONGEST} characters")


class _BoundedTemplate(Template):
    def render(self, *args: Any, **kwargs: Any) -> str:
        _rendering.deadline = time.thread_time() + SECONDS
        pieces, size = [], 0
        for piece in self.generate(*args, **kwargs):
            size += len(piece)
            _check_size(size)
            pieces.append(piece)
        return "".join(pieces)


class BoundedEnvironment(SandboxedEnvironment):
    template_class = _BoundedTemplate
    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.filters["checked"] = _checked
        del self.filters["center"], self.globals["lipsum"]

    def bounded(self, source: str) -> Template:
        """Compile a template with a check in every loop and assignment."""
        tree = self.parse(source)
        for node in list(tree.find_all((nodes.For, nodes.Assign))):
            if isinstance(node, nodes.For):
                node.body.insert(0, nodes.ExprStmt(_check(nodes.Name("messages", "load"))))
            elif isinstance(node, nodes.Assign):
                node.node = _check(node.node)
        _rendering.deadline = time.thread_time() + SECONDS  # constants are evaluated while compiling
        return self.from_string(tree.set_environment(self).set_lineno(1))  # type: ignore[arg-type]

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return not (isinstance(obj, str) and attr in _PADDING) and super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        for value in (getattr(function, "__self__", None), *args):
            _checked(value)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for value, count in ((left, right), (right, left)):
            if operator == "*" and isinstance(value, str | list | tuple) and isinstance(count, int):
                _check_size(len(value) * count)
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > 4096:
                raise SecurityError("it built a number of more than 4096 bits")
        return super().call_binop(context, operator, left, right)


def _check(value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, "checked", [], [], None, None)
