"""A question as a trained model meets it."""

from dataclasses import dataclass
from typing import Any

from slotwise.server.decisions.questions import Kind


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    kind: Kind
    instructions: Any
    options: dict[str, Any]  # keys to descriptions, in the order that the model sees them
