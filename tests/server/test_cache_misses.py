"""The reasons for cache misses on models that cannot return to just any token."""

import pytest

from slotwise.slots.request import CacheMiss
from tests.e2e.process import user
from tests.e2e.test_memory_kinds import STORY, hybrid, recurrent, sliding_window
from tests.server.in_process import greedy, loaded

OPENING = 6  # tokens that the template writes before the text


@pytest.mark.parametrize("write", [sliding_window, recurrent, hybrid])
def test_each_reason(tmp_path, write):
    with loaded("-m", write(tmp_path / "model.gguf"), "-c", 1024, "-cram", 0, "--no-warmup") as model:

        def miss(prompt, **options):
            return model.reply(prompt, greedy(2), **options).finished.usage.cache_miss

        assert miss(user(STORY)) == CacheMiss("first_seen")
        assert miss(user(STORY + "More")) == CacheMiss("not_reusable", OPENING + len(STORY))
        turn = miss([*user(STORY), {"role": "assistant", "content": "An edited reply."}, *user("And?")])
        assert turn.reason == "diverged" and turn.at > OPENING + len(STORY)
        for letter in "abcdefghijklmnopqrst":
            miss(letter * 60, raw=True)
        assert miss(user(STORY + "Less")) == CacheMiss("evicted", OPENING + len(STORY))
