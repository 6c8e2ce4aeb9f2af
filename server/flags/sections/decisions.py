"""Decisions on chat models."""

from dataclasses import dataclass


# fmt: off
@dataclass(frozen=True)
class DecisionFlags:
    """Decisions"""
