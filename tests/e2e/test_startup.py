import os
import socket

import httpx
import psutil
import pytest

from slotwise.slots.llama.binding.native import has_gpu
from tests.e2e.process import Server, content, eventually, free_port, run


def one_line(result):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("keep", "cause"), [(None, "model.gguf"), (0, "empty"), (100_000, "truncated"), (30_000_000, "truncated")]
)
def test_a_missing_or_truncated_model(model_path, tmp_path, keep, cause):
    path = tmp_path / "model.gguf"
    if keep is not None:
        with model_path.open("rb") as whole:
            path.write_bytes(whole.read(keep))
    assert cause in one_line(run("-m", path, "--port", free_port()))


def test_a_file_that_is_not_gguf():
    assert "GGUF" in one_line(run("-m", __file__, "--port", free_port()))


def test_a_taken_port(model_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already in use" in one_line(run("-m", model_path, "--port", port))


@pytest.mark.parametrize("mode", ["serve", "inspect"])
@pytest.mark.parametrize(("key", "cause"), [("block_count=int:0", "n_layer"), ("expert_count=int:3", "n_expert")])
def test_metadata_that_fails_an_assertion_in_the_engine(tiny_model_path, mode, key, cause):
    assert cause in one_line(run(mode, "-m", tiny_model_path, "--override-kv", f"llama.{key}", "--port", free_port()))


def test_a_setting_that_the_engine_refuses(model_path):
    assert "flash" in one_line(run("-m", model_path, "-fa", "off", "-ctv", "q8_0", "--port", free_port())).lower()


def test_windows_are_llama_servers(tiny_model_path):
    with Server("-m", tiny_model_path, "-c", 1000, "-np", 3, "--no-warmup") as server:
        assert server.http.get("/v1/models").json()["data"][0]["meta"]["n_ctx"] == 512


def test_flags_set_the_defaults_of_requests(model_path, tmp_path):
    path = tmp_path / "slotwise.sock"
    flags = ["-n", 3, "-l", "2644+100", "-b", 8, "-ngl", 99, "--no-ui", "--host", f"127.0.0.1,{path}"]
    with Server("-m", model_path, "-c", 256, *flags, environment={"LLAMA_ARG_ALIAS": "tiny"}) as server:
        reply = server.chat("Hi", max_tokens=None)
        assert (content(reply), reply["model"]) == (" cat cat cat", "tiny")
        assert server.http.get("/").status_code == 404
        assert server.http.get("/metrics").status_code == 501
        assert ("-ngl has no effect" in server.log) != has_gpu()
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(path))) as local:
            assert local.get("http://localhost/health").status_code == 200


def test_a_launchers_command_line(tiny_model_path):
    flags = "--host 127.0.0.1 --cors-origins localhost -ngl 99 --device none -c 512 -b 512 -ub 512 -t 1 --no-warmup"
    flags += " --no-ui --metrics --props --no-mmap -fa on --poll 0 --prio -1 --tags small,random"
    with Server("-m", tiny_model_path, *flags.split()) as server:
        assert server.complete("Hi", ignore_eos=True)["usage"]["completion_tokens"] == 8
        assert server.http.get("/v1/models").json()["data"][0]["tags"] == ["small", "random"]
        assert server.log.count("--poll has no effect") == 1
        threads = psutil.Process(server.process.pid).threads()
        assert min(os.getpriority(os.PRIO_PROCESS, thread.id) for thread in threads) >= 5


def test_list_devices():
    result = run("--list-devices")
    assert result.returncode == 0 and result.stdout.startswith("Available devices:\n")
    assert ("(none)" in result.stdout) != has_gpu()


def test_health_is_503_while_loading():
    # A hub that accepts the connection and says nothing keeps the model loading.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with Server("-hf", "test/slow", environment=hub, wait=False) as server:
            assert eventually(server.health) == 503
            assert server.refusal("/v1/completions", 503, prompt="Hi")["type"] == "unavailable_error"
