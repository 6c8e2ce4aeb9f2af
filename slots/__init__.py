"""Tokens in, events out: the scheduler and its engine, with no knowledge of HTTP."""

from slotwise.slots import aliases

aliases.install()
