"""Helpers for tests that load a tiny model into the test's own process."""

import numpy as np

from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.python_api.assistant import Assistant
from slotwise.server.tasks.generate import Options

TEXT = "The quick brown fox jumps over the lazy dog."


def settings_of(*flags):
    return parse_settings(["-t", "1", *map(str, flags)], {}, Settings)


def loaded(*flags):
    return Assistant(settings_of(*flags))


def greedy(max_tokens=8, **options):
    return Options(max_tokens=max_tokens, sampling={"temperature": 0, "ignore_eos": True}, logprobs=0, **options)


def logprobs(reply):
    return np.array([sample.logprobs.values[0] for sample in reply.samples])


def tokens(reply):
    return [sample.token for sample in reply.samples]


def same(one, other):
    return tokens(one) == tokens(other) and np.allclose(logprobs(one), logprobs(other), atol=0.02)
