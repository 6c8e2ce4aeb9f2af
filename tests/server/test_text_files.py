import pytest

from slotwise.server.errors import StartupError
from slotwise.server.flags.text_files import read_text_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, newline):
    (tmp_path / "file").write_bytes(f"café{newline}two".encode(encoding))
    assert read_text_file(tmp_path / "file", "--flag") == "café\ntwo"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_is_empty_text(tmp_path, encoding):
    (tmp_path / "file").write_bytes("".encode(encoding))
    assert read_text_file(tmp_path / "file", "--flag") == ""


@pytest.mark.parametrize("data", ["café".encode("cp1252"), b"\x81\x8d\xff"])
def test_an_encoding_is_not_guessed(tmp_path, data, caplog):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(StartupError, match=r"--flag .*file: it is not UTF-8 text"):
        read_text_file(tmp_path / "file", "--flag")
    assert not caplog.records
