from pathlib import Path

import pytest

from slotwise.server.models.gguf_file import model_stem
from slotwise.server.models.locate import LocalModel, ModelSource, locate
from tests.server.models.samples import gguf_bytes, refusal


def test_a_gguf_is_used_in_place_and_named_as_typed(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("model.gguf").write_bytes(gguf_bytes())
    assert locate(ModelSource("./model.gguf")) == LocalModel(Path("model.gguf"), "./model.gguf")


def test_a_cut_at_any_byte_is_noticed(tmp_path: Path) -> None:
    path, whole = tmp_path / "model.gguf", gguf_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert "model.gguf is truncated" in refusal(locate, ModelSource(str(path)))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("m.gguf", b"", "is empty"),
        ("m.gguf", b"<html>Not found</html>", "is not a GGUF file"),
        ("m.gguf", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.gguf", b"GGUF\x01\0\0\0" + bytes(64), "version 1"),
        ("m.gguf", b"GGUF\x03\0\0\0" + b"\xff" * 64, "header"),
        ("m.gguf", gguf_bytes(architecture="clip"), "projector"),
        ("model.safetensors", bytes(16), "pass the folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused(tmp_path: Path, name: str, content: bytes, expected: str) -> None:
    (tmp_path / name).write_bytes(content)
    assert expected in refusal(locate, ModelSource(str(tmp_path / name)))


def test_any_shard_leads_to_the_first_and_all_are_checked(tmp_path: Path) -> None:
    shards = [tmp_path / f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
    for shard in shards:
        shard.write_bytes(gguf_bytes())
    source = ModelSource(str(shards[1]))
    assert locate(source).path == shards[0]

    shards[2].write_bytes(gguf_bytes()[:-1])
    assert f"{shards[2]} is truncated" in refusal(locate, source)
    shards[2].unlink()
    assert f"{shards[2]} is missing" in refusal(locate, source)


def test_wrong_paths_and_flags_are_explained(tmp_path: Path) -> None:
    assert "does not exist" in refusal(locate, ModelSource(str(tmp_path / "absent.gguf")))
    assert "has no model.safetensors" in refusal(locate, ModelSource(str(tmp_path)))
    (tmp_path / "m.gguf").touch()
    assert str(tmp_path / "m.gguf") in refusal(locate, ModelSource(str(tmp_path)))
    assert "only one" in refusal(locate, ModelSource(path="m.gguf", repo="a/b"))
    assert "add -hf" in refusal(locate, ModelSource(file="m.gguf"))
    assert "q8_0, f16" in refusal(locate, ModelSource(path="m", weight_type="q3_k"))


@pytest.mark.parametrize("name", ["m-Q8_0.gguf", "m-Q8_0-00002-of-00003.gguf"])
def test_shards_share_a_stem(name):
    assert model_stem(name) == "m-Q8_0"
