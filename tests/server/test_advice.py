"""The advice in an error message works when it is followed."""

import re

import pytest

from slotwise.server.errors import RequestError
from tests.server.in_process import greedy, loaded


def write(model):
    return model.reply("x" * 700, greedy(4), raw=True)


def embed(model):
    [vector] = model.embed(["x" * 700]).vectors
    assert vector.ndim == 1


@pytest.mark.parametrize(
    ("flags", "use"),
    [
        ("-c 256", write),
        ("-c 1024 -np 4", write),
        ("--kv-unified-per-slot 256", write),
        ("-c 1024", embed),
        ("-c 256 --embeddings --pooling cls", embed),
        ("-c 1024 --embeddings --pooling cls -b 64", embed),
    ],
)
def test_the_flags_that_a_refusal_names_end_it(tiny_model_path, monkeypatch, flags, use):
    monkeypatch.setattr("slotwise.slots.llama.step.context._LONGEST_PASS", 256)
    flags = ["-m", tiny_model_path, "--no-warmup", *flags.split()]
    with loaded(*flags) as model, pytest.raises(RequestError) as refusal:
        use(model)
    with loaded(*flags, *re.findall("`(.*)`", str(refusal.value))[0].split()) as model:
        use(model)


def test_no_flag_is_named_where_none_would_help(tiny_model_path):
    wording = r"exceeds the available context size \(256 tokens\), shorten it to fit that: .* at most 4096 \(context"
    with loaded("-m", tiny_model_path, "-c", 256) as model, pytest.raises(RequestError, match=wording):
        model.reply("x" * 5000, greedy(), raw=True)
