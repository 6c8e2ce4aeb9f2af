"""Flags that undo one another say so at the start."""

import pytest

from slotwise.server.loading.scheduling import open_store, policy_of
from slotwise.server.models.fingerprint import file_fingerprint
from tests.fakes import limits
from tests.server.in_process import TEXT, greedy, loaded, settings_of
from tests.tiny_models import write_llama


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


def test_the_default_ram_cache_follows_a_containers_limit(tmp_path, monkeypatch):
    files = {"memory.max": "5000", "memory.current": "1000", "memory.stat": "active_file 0\ninactive_file 0"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("slotwise.server.loading.machine._CGROUP", tmp_path)
    assert open_store(settings_of(), limits(), "", decides=False).make_room([]) == 1000


def test_stored_prefixes_are_not_used_with_edited_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOTWISE_CACHE", str(tmp_path))
    path = write_llama(tmp_path / "model.gguf")

    def reused():
        with loaded("-m", path, "--cache-dir", tmp_path / "cache") as assistant:
            return assistant.reply(TEXT, greedy(1)).finished.usage.cached_tokens

    assert (reused(), reused() > len(TEXT)) == (0, True)
    fingerprint, data = file_fingerprint(path), bytearray(path.read_bytes())
    data[-5000] ^= 1  # between the fingerprint's last two samples
    path.write_bytes(data)
    assert (file_fingerprint(path), reused()) == (fingerprint, 0)


@pytest.mark.parametrize("line", ["--spec-default", "--spec-draft-n-max 4", "--spec-type ngram-mod"])
def test_asking_for_drafts_that_the_model_cannot_take_back_gets_a_warning(caplog, line):
    policy_of(settings_of(*line.split()), limits(rewinds=False), has_draft_model=False)
    assert "drafts are off" in caplog.text
