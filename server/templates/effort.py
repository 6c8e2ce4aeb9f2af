"""Turns a reasoning effort that a template lacks into the nearest that it has."""

from collections.abc import Callable
from typing import Any

EFFORT_NAMES = ("reasoning_effort", "reasoning_strength", "thinking_effort")  # of the variable, in different templates
_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_HIGHEST = _LEVELS[_LEVELS.index("high") :]


class Efforts:
    def __init__(self, source: str, render: Callable[[dict[str, Any]], str]) -> None:
        """`render` gives a sample prompt under some variables, or "" if the template refuses them."""
        self._render = render
        self._levels = {name: self._learn(name) for name in EFFORT_NAMES if name in source}

    def _learn(self, name: str) -> list[str]:
        prompts = {level: self._render({name: level}) for level in _LEVELS}
        levels = [level for level in _LEVELS if prompts[level]]
        # Some templates pass over a word that they lack, which must not turn "xhigh" into less than "high".
        unheard = self._render({name: "zq"})
        if any(prompts[level] not in ("", unheard) for level in _HIGHEST):
            levels = [level for level in levels if level not in _HIGHEST[1:] or prompts[level] != unheard]
        return levels

    def fitted(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Of two levels that are as near, the higher wins. Any other word that is refused gives way to the default."""
        fitted = dict(variables)
        for name, levels in self._levels.items():
            asked = variables.get(name)
            if asked in _LEVELS and levels:
                at = _LEVELS.index(asked)
                fitted[name] = min(reversed(levels), key=lambda level: abs(_LEVELS.index(level) - at))
            elif isinstance(asked, str) and not self._render({name: asked[:64]}):
                del fitted[name]
        return fitted
