"""llama-server's own routes, on a tiny random model."""

import struct
import time

import pytest

from tests.e2e.process import Server, cached, user
from tests.tiny_models import write_llama

FIM = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
GREEDY = {"temperature": 0, "n_predict": 6, "ignore_eos": True}
PROMPT = "A prompt that is long enough to be worth saving to a file."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("slots")


@pytest.fixture(scope="module")
def flags(tmp_path_factory, folder):
    model = write_llama(tmp_path_factory.mktemp("fim") / "fim.gguf", extra_tokens=FIM)
    return ["-m", model, "-t", 1, "--slot-save-path", folder]


@pytest.fixture(scope="module")
def native(flags):
    with Server(*flags, "--props", "--metrics") as running:
        yield running


def test_completion_whole_and_streamed(native):
    reply = native.post("/completion", prompt="Hello", return_tokens=True, n_probs=2, id_slot=2, **GREEDY)
    assert (reply["stop"], reply["stop_type"], reply["id_slot"], reply["prompt"]) == (True, "limit", 2, "Hello")
    assert (reply["tokens_evaluated"], reply["tokens_predicted"], reply["tokens_cached"]) == (5, 6, 10)
    assert [entry["id"] for entry in reply["completion_probabilities"]] == reply["tokens"]
    chunks = native.events("/completion", prompt="Hello", return_progress=True, **GREEDY)
    assert (
        chunks[0]["prompt_progress"]["processed"]
        == chunks[0]["timings"]["prompt_n"] + chunks[0]["timings"]["cache_n"]
        == 5
    )
    assert [token for chunk in chunks for token in chunk["tokens"]] == reply["tokens"]
    assert "".join(chunk["content"] for chunk in chunks) == reply["content"]
    assert [chunk["stop"] for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


def test_prompt_shapes_and_chosen_fields(native):
    fields = ["prompt", "generation_settings/n_predict", "absent"]
    replies = native.post(
        "/completions", prompt=["Hi", [72, "i"], {"prompt_string": "Hi"}], response_fields=fields, **GREEDY
    )
    assert replies == [{"prompt": "Hi", "generation_settings/n_predict": 6}] * 3
    assert "no slot 9" in native.refusal("/completion", prompt="Hi", id_slot=9)["message"]


@pytest.mark.parametrize(
    ("fields", "text"), [({"n_indent": 2}, "a\n  b\n "), ({"t_max_predict_ms": 1}, "x" * 60 + "\n")]
)
def test_limits_for_code_completion(native, fields, text):
    grammar = 'root ::= "a\\n  b\\n c\\n"' if "n_indent" in fields else 'root ::= [xy]{60} "\\n" [xy]{60}'
    reply = native.post("/completion", prompt="x", grammar=grammar, logit_bias=[["x", 100]], **fields)
    assert (reply["content"], reply["stop_type"]) == (text, "limit")


def test_tokenize_and_detokenize(native):
    assert native.post("/tokenize", content="a<|im_end|>")["tokens"] == [97, 259]
    assert len(native.post("/tokenize", content="a<|im_end|>", parse_special=False)["tokens"]) == 11
    pieces = native.post("/tokenize", content="aé", with_pieces=True)["tokens"]
    assert [piece["piece"] for piece in pieces] == ["a", [195], [169]]
    assert native.post("/detokenize", tokens=[97, 195, 169, 259]) == {"content": "aé<|im_end|>"}
    assert "token -1" in native.refusal("/detokenize", tokens=[-1])["message"]


def test_infill(native, server):
    body = {"input_prefix": "def f(", "input_suffix": "):", "prompt": "x", "input_extra": [{"text": "import os"}]}
    prompt = native.post("/infill", **body, **GREEDY)["prompt"]
    assert prompt == "\n\n--- snippet ---\n\nimport os<|fim_prefix|>def f(x<|fim_suffix|>):<|fim_middle|>"
    assert "no prefix" in server.refusal("/infill", 501, **body)["message"]


def test_a_suffix_is_filled_in_where_the_model_can(native, server):
    reply = native.complete("def f(", suffix="):", verbose=True)
    assert reply["__verbose"]["prompt"] == "<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"
    assert reply["__verbose"]["content"] == reply["choices"][0]["text"]
    assert server.complete("def f(", suffix="):", verbose=True, max_tokens=1)["__verbose"]["prompt"] == "def f("


def test_chat_takes_llama_servers_extras(native):
    parts = [{"type": "tool_reference", "name": "dial"}, {"type": "file", "file": {"file_data": "data:text/x,SGk="}}]
    messages = user(None) + user(parts)
    chunks = native.events("/v1/chat/completions", messages=messages, verbose=True, return_progress=True, **GREEDY)
    assert {"prompt_progress", "timings"} <= set(chunks[0])
    assert "dial\nHi" in chunks[-1]["__verbose"]["prompt"]


def test_large_replies_come_in_pieces(native):
    request = {"prompt": "a" * 100, "echo": True, "logprobs": 260, "max_tokens": 1}
    response = native.http.post("/v1/completions", json=request)
    logprobs = response.json()["choices"][0]["logprobs"]
    assert response.headers["transfer-encoding"] == "chunked"
    assert ({len(column) for column in logprobs.values()}, logprobs["text_offset"]) == ({101}, list(range(101)))
    assert len(native.events("/v1/completions", **request)[0]["choices"][0]["logprobs"]["content"]) == 100
    replies = native.post("/completion", prompt="a", n=3, n_predict=1, logit_bias=[["ab", -1]])
    assert [reply["generation_settings"]["logit_bias"][-1] for reply in replies] == [{"token": 98, "bias": -1}] * 3
    text = "a" + "é" * 2000
    assert native.post("/detokenize", **native.post("/tokenize", content=text))["content"] == text


def test_props_and_slots(native):
    props = native.http.get("/props").json()
    assert (props["total_slots"], props["default_generation_settings"]["params"]["top_k"]) == (4, 40)
    assert props["cost_curve"]["ms_by_rows"]["64"] > 0
    assert native.post("/props") == {"success": True}
    native.post("/completion", prompt="a secret", id_slot=1, stop="hush", **GREEDY)
    response = native.http.get("/slots")
    slot = response.json()[1]
    assert (slot["is_processing"], slot["n_generated"], slot["params"]["temperature"]) == (False, 6, 0)
    assert slot["next_token"][0]["n_remain"] == -1
    assert 0 < int(native.http.get("/metrics").headers["process-start-time-unix"]) < time.time() + 60
    assert not any(word in text for word in ("secret", "hush") for text in (response.text, native.log))


def act(server, action, slot=0, status=200, **body):
    response = server.http.post(f"/slots/{slot}?action={action}", json=body)
    assert response.status_code == status, response.text
    return response.json()


def test_save_restart_restore(native, flags, folder):
    first = native.post("/completion", prompt=PROMPT, id_slot=0, **GREEDY)
    saved = act(native, "save", filename="kept.bin")
    assert (saved["n_saved"], saved["n_written"]) == (len(PROMPT) + 5, (folder / "kept.bin").stat().st_size)
    assert act(native, "erase")["n_erased"] == saved["n_saved"]
    assert cached(native.complete(PROMPT)) < 3
    # With another cache type the cells cannot be loaded, and are computed from the file's tokens.
    for more, computed in (([], 0), (["-ctk", "f32"], saved["n_saved"])):
        with Server(*flags, *more) as later:
            assert act(later, "restore", 3, filename="kept.bin")["n_restored"] == saved["n_saved"]
            assert later.http.get("/slots/pool").json()["totals"]["prompt_tokens"] == computed
            assert act(later, "save", 3, filename="again.bin")["n_saved"] == saved["n_saved"]
            again = later.post("/completion", prompt=PROMPT, **GREEDY)
            assert (again["timings"]["cache_n"], again["content"]) == (len(PROMPT) - 1, first["content"])


def test_bad_slot_files_harm_nothing(native, folder, tiny_model_path, tmp_path):
    native.post("/completion", prompt=PROMPT, id_slot=0, **GREEDY)
    act(native, "save", filename="whole")
    whole = (folder / "whole").read_bytes()
    for data in (b"", whole[:10], whole[:200], whole[:-1], whole[:-50] + b"\x55" * 50, b"qsgg" + whole[4:]):
        (folder / "bad").write_bytes(data)
        assert "cannot restore bad" in act(native, "restore", status=400, filename="bad")["error"]["message"]
    (folder / "link").symlink_to(tmp_path / "outside")
    for name in ("../x", "/tmp/x", "..", "", "a\0b", "x" * 300, "link"):
        assert "plain name" in act(native, "save", status=400, filename=name)["error"]["message"]
    assert "no such file" in act(native, "restore", status=400, filename="absent")["error"]["message"]
    assert "no slot 7" in act(native, "erase", 7, 400)["error"]["message"]
    assert cached(native.complete(PROMPT)) == len(PROMPT) - 1
    with Server("-m", tiny_model_path, "-t", 1, "--slot-save-path", folder) as other:
        assert "another model" in act(other, "restore", status=400, filename="whole")["error"]["message"]


def test_a_llama_server_slot_file_is_recomputed_when_whole(native, folder):
    tokens = list(b"Saved by the other server.")
    packed = [-1, 1, len(tokens), *tokens, 0]
    cells = b"".join(struct.pack("<iIi", position, 1, 0) for position in range(len(tokens)))
    layer = struct.pack("<iQ", 1, 256) + bytes(256 * len(tokens))
    data = b"qsgg" + struct.pack(f"<II{len(packed)}iII", 4, len(packed), *packed, 1, len(tokens))
    data += cells + struct.pack("<IIII", 0, 2, 0, 0) + layer * 4
    (folder / "theirs").write_bytes(data[:-7])
    assert "send its prompt again" in act(native, "restore", status=400, filename="theirs")["error"]["message"]
    (folder / "theirs").write_bytes(data)
    assert act(native, "restore", filename="theirs")["n_restored"] == len(tokens)
    assert cached(native.complete([*tokens, 33])) == len(tokens)


def test_the_system_prompt_is_computed_at_start_and_survives(tiny_model_path, tmp_path):
    (tmp_path / "rules.txt").write_bytes("Be brief. ".encode("utf-8-sig") * 1 + b"Be kind. " * 6 + b"\r\n")
    flags = ["-sysf", tmp_path / "rules.txt", "-c", 256, "--context-shift", "-cram", 0]
    with Server("-m", tiny_model_path, "-t", 1, *flags) as server:
        assert "system\nBe brief. Be kind." in server.post("/apply-template", messages=user("Hi"))["prompt"]
        pinned = cached(server.chat("Hi", max_tokens=600, ignore_eos=True))
        assert pinned > 70
        for letter in "xyz":
            server.complete(letter * 150)
        assert cached(server.chat("Other", cache_salt="new")) == pinned
