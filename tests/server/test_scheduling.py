"""Flags that undo one another say so at the start."""

import pytest

from slotwise.server.loading.scheduling import policy_of
from tests.fakes import limits
from tests.server.in_process import settings_of


@pytest.mark.parametrize(
    ("line", "ngrams", "warning"),
    [
        ("--spec-type none", False, ""),
        ("--spec-type none --spec-default", True, ""),
        ("--spec-type ngram-map-k4v,none", False, "--spec-type none turns off ngram-map-k4v"),
        ("--spec-type none -md draft.gguf", False, "--spec-type none turns off the draft model"),
        ("--spec-draft-n-max 5 --spec-draft-n-min 5", True, ""),
        ("--spec-draft-n-max 2 --spec-draft-n-min 5", True, "--spec-draft-n-max 2 is below --spec-draft-n-min"),
        ("--spec-ngram-map-k4v-size-m 2 --spec-draft-n-min 5", True, "size-m 2 is below --spec-draft-n-min"),
        ("-sps 2", True, "none is fetched"),
    ],
)
def test_what_a_combination_turns_off_is_named(caplog, line, ngrams, warning):
    assert policy_of(settings_of(*line.split()), limits(), has_draft_model=False).drafting.ngrams == ngrams
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)
