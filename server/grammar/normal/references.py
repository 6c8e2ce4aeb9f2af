"""Finds what a `$ref` means, by pointer, `$id` or anchor. Nothing is fetched."""

from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

_BASE = "https://schema.invalid/root"
_LONGEST_ADDRESS = 2048
_DATA = ("const", "enum", "default", "examples")
_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


class References:
    def __init__(self, root: dict[str, Any], id_keyword: str) -> None:
        self._bases: dict[int, str] = {}
        self._named: dict[tuple[str, str], Any] = {(_BASE, ""): root}
        self._dynamic: dict[str, int] = {}
        pending: list[tuple[Any, str]] = [(root, _BASE)]
        while pending:
            value, base = pending.pop()
            if isinstance(value, list):
                pending += [(item, base) for item in value]
            elif isinstance(value, dict):
                base = self._bases[id(value)] = self._register(value, base, value.get(id_keyword))
                for key, item in value.items():
                    if key not in _DATA:
                        pending.append((list(item.values()) if key in _MAPS and isinstance(item, dict) else item, base))

    def _register(self, schema: dict[str, Any], base: str, identifier: object) -> str:
        if isinstance(identifier, str) and (name := _joined(base, identifier)):
            base = name[0]
            self._named.setdefault(name, schema)
        for keyword in ("$anchor", "$dynamicAnchor"):
            if isinstance(anchor := schema.get(keyword), str):
                self._named.setdefault((base, anchor), schema)
        anchor = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
        if isinstance(anchor, str):
            self._dynamic[anchor] = self._dynamic.get(anchor, 0) + 1
        return base

    def target(self, schema: dict[str, Any], keyword: str) -> dict[str, Any] | bool | None:
        """None if it is not in the schema, or if it depends on the way there."""
        name = _joined(self._bases.get(id(schema), _BASE), schema[keyword])
        if name is None or (keyword != "$ref" and self._dynamic.get(name[1], 0) > 1):
            return None
        address, fragment = name
        is_pointer = fragment.startswith("/")
        found = self._named.get((address, "" if is_pointer else fragment))
        try:
            for step in fragment.split("/")[1:] if is_pointer else ():
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]  # type: ignore[index]
        except (LookupError, ValueError, TypeError):
            return None
        return found if isinstance(found, dict | bool) else None


def _joined(base: str, reference: str) -> tuple[str, str] | None:
    """An address and a fragment."""
    if reference.startswith("#"):
        return base, unquote(reference[1:])
    try:
        address, fragment = urldefrag(urljoin(base, reference))
    except ValueError:
        return None
    return (address, unquote(fragment)) if len(address) <= _LONGEST_ADDRESS else None
