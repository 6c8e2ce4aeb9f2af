"""How far a model's loading has come, in llama-server's terms."""

from collections.abc import Callable
from typing import Any

Listener = Callable[[dict[str, Any]], None]

TEXT, PROJECTOR, DRAFT = "text_model", "mmproj_model", "spec_model"


class LoadProgress:
    def __init__(self, listener: Listener | None, has_projector: bool, has_draft: bool) -> None:
        self._listener = listener
        self._stages = [TEXT, *[PROJECTOR] * has_projector, *[DRAFT] * has_draft]
        self._last = ("", 0)

    def report(self, stage: str, fraction: float) -> None:
        """The engine reports every tensor, and the listener hears of whole percents."""
        step = stage, int(100 * fraction)
        if self._listener and stage in self._stages and step != self._last:
            self._last = step
            self._listener({"stages": self._stages, "current": stage, "value": step[1] / 100})
