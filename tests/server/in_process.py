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


def spy_on_drafts(assistant):
    """A list that gains each draft that the model's MTP head writes."""
    head, drafts = assistant.runtime.backend.head, []
    write = head.write

    def spy(spans):
        written = write(spans)
        drafts.extend(written[0].values())
        return written

    head.write = spy
    return drafts


def drafts_of_head(prompt, count, *flags):
    with loaded(*flags) as assistant:
        drafts = spy_on_drafts(assistant)
        assistant.reply(prompt, greedy(count), raw=True)
    return drafts
