"""Keys, origins, overload, shutdown and logs, on a tiny random model."""

import json
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from tests.e2e.process import ENVIRONMENT, Server, cached, eventually, free_port, run, user

CHAT = "/v1/chat/completions"
ENDLESS = {"messages": user("Go."), "ignore_eos": True}
TEXT = "The same long opening, word for word. " * 2


@pytest.fixture(scope="module")
def tiny(tiny_model_path):
    return ["-m", tiny_model_path, "-t", 1, "--metrics", "--context-shift"]


@pytest.fixture(scope="module")
def locked(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    (folder / "keys").write_bytes("# the team\r\n key-b \r\n\r\n".encode("utf-16"))
    flags = ["--api-key", "key-a", "--api-key-file", folder / "keys", "--slot-save-path", folder]
    with Server(*tiny, *flags, "--cors-origins", "https://app.example") as running:
        yield running


def with_key(server, key, path, **body):
    return server.http.post(path, json=body, headers={"authorization": f"Bearer {key}"})


def processing(server):
    return server.metrics()["llamacpp:requests_processing"]


def test_every_route_but_health_and_the_page_needs_a_key(locked):
    paths = locked.http.get("/openapi.json", headers={"x-api-key": "key-b"}).json()["paths"]
    routes = [(method, path.replace("{id_slot}", "0")) for path in paths for method in paths[path]]
    routes += [("get", "/openapi.json"), ("get", "/models"), ("post", "/ui/markdown"), ("post", "/chat/completions")]
    for headers in ({}, {"authorization": "Bearer key-"}, {"x-api-key": "# the team"}):
        open_paths = {
            path for method, path in routes if locked.http.request(method, path, headers=headers).status_code != 401
        }
        assert open_paths == {"/health"}
    assert locked.http.get("/").status_code == 200
    assert locked.http.post("/v1/messages").json()["type"] == "error"


def test_nothing_cached_passes_between_keys_or_salts(locked):
    def ask(key, **more):
        return cached(with_key(locked, key, "/v1/completions", prompt=TEXT, max_tokens=1, id_slot=0, **more).json())

    assert [ask("key-a"), ask("key-b"), ask("key-a", cache_salt="x"), ask("key-a")] == [0, 0, 0, len(TEXT) - 1]
    assert with_key(locked, "key-b", "/slots/0?action=save", filename="f").status_code == 403
    assert with_key(locked, "key-a", "/slots/0?action=save", filename="f").status_code == 200
    assert with_key(locked, "key-b", "/slots/0?action=restore", filename="f").status_code == 403
    assert "key-" not in locked.log + locked.http.get("/metrics", headers={"x-api-key": "key-a"}).text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"origin": "http://localhost:1", "host": "localhost:1"}, 200),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:2", "host": "localhost:1"}, 403),
        ({"host": "rebound.example"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_origins(locked, headers, status):
    response = locked.http.get("/v1/models", headers=headers | {"x-api-key": "key-a"})
    allowed = "https://app.example" if headers.get("origin") == "https://app.example" else None
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (status, allowed)


def test_a_preflight_needs_no_key(locked):
    headers = {"origin": "https://app.example", "access-control-request-headers": "authorization"}
    assert locked.http.options(CHAT, headers=headers).headers["access-control-allow-headers"] == "authorization"


def test_a_full_queue_gets_429_and_a_waiting_stream_gets_pings(tiny):
    with Server(*tiny, "-np", 1, "--max-queue", 1, "--sse-ping-interval", 1) as server:
        with server.send_without_reading(CHAT, **ENDLESS):
            eventually(lambda: processing(server) == 1)
            with server.http.stream("POST", CHAT, json=ENDLESS | {"stream": True}) as waiting:
                lines = waiting.iter_lines()
                assert next(lines) == ":"
                for path, body in (
                    (CHAT, ENDLESS),
                    ("/v1/messages", ENDLESS | {"max_tokens": 5}),
                    ("/v1/responses", {"input": "x"}),
                ):
                    refused = server.http.post(path, json=body | {"stream": True})
                    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            eventually(lambda: server.metrics()["llamacpp:requests_deferred"] == 0)
            assert server.chat("Urgent", priority=-1, max_tokens=2)["usage"]["completion_tokens"] > 0
        assert server.metrics()[f'slotwise_requests_total{{route="{CHAT}",status="429"}}'] == 1


def test_clients_that_stall_are_dropped_and_hold_up_no_one(tiny):
    with Server(*tiny, "-np", 1, "--timeout", 1) as server:
        with server.send_without_reading(CHAT, **ENDLESS, stream=True, logprobs=True, top_logprobs=260):
            eventually(lambda: server.metrics()["llamacpp:tokens_predicted_total"] > 0)
            assert server.chat("Hi", max_tokens=1)["usage"]["completion_tokens"] == 1
            eventually(lambda: "status=499" in server.log)
        with socket.create_connection(("127.0.0.1", server.port)) as silent:
            silent.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{{".encode())
            assert b" 408 " in silent.recv(1000)
        unread_body = b"GET /health HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n"
        openings = (b"", b"GET /health HTTP/1.1\r\nHo", unread_body)
        connections = [socket.create_connection(("127.0.0.1", server.port)) for _ in openings]
        for connection, sent in zip(connections, openings, strict=True):
            connection.sendall(sent)
        assert b" 200 " in connections[-1].recv(1000)
        connections[-1].sendall(b"more")
        for connection, answer in zip(connections, (b"", b" 408 ", b""), strict=True):
            with connection:
                assert answer in connection.makefile("rb").read()  # which returns once the server has closed it


def test_half_characters_and_an_offer_to_upgrade_change_nothing(locked):
    body = rb'{"content": "\ud83d \ude00\ud83d\ude00 \\ud83d\\\ud83d"}'
    headers = {"x-api-key": "key-a", "connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"}  # as Java sends
    tokens = locked.http.post("/tokenize", content=body, headers=headers).json()["tokens"]
    whole = with_key(locked, "key-a", "/tokenize", content="\ufffd \ufffd\U0001f600 \\ud83d\\\ufffd")
    assert tokens == whole.json()["tokens"]


def test_sigterm_keeps_its_deadline_when_the_engine_is_stuck(tiny, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "from slotwise.server.modes import serve\n"
        "from slotwise.slots.llama.step.backend import LlamaBackend\n"
        "serve._WINDING_UP_SECONDS = 0\n"
        "LlamaBackend.run = lambda *_: time.sleep(9999)\n"
    )
    server = Server(*tiny, "--no-warmup", "--shutdown-timeout", 0, environment={"PYTHONPATH": str(tmp_path)})
    with server, server.send_without_reading(CHAT, **ENDLESS):
        eventually(lambda: processing(server) == 1)
        server.process.terminate()
        assert server.process.wait(60) == 0 and "abandoned" in server.log


def test_sigterm_finishes_what_runs_and_saves_the_cache(tiny, tmp_path):
    flags = [*tiny, "--cache-dir", tmp_path, "--no-cache-idle-slots"]
    with Server(*flags) as server, ThreadPoolExecutor() as pool:
        with server.send_without_reading(CHAT, **ENDLESS):
            reply = pool.submit(server.complete, TEXT, max_tokens=1500, ignore_eos=True)
            eventually(lambda: processing(server) == 2)
            server.process.terminate()
            eventually(lambda: server.health() == 503)
            assert "shutting down" in server.refusal(CHAT, 503, **ENDLESS)["message"]
            assert reply.result()["usage"]["completion_tokens"] == 1500
        server.process.wait(60)
    with Server(*flags, "-sps", 0) as server:
        assert cached(server.complete(TEXT)) == len(TEXT) - 1
        assert server.metrics()['slotwise_cache_hit_tokens_total{tier="disk"}'] == len(TEXT) - 1


def test_the_deadline_ends_requests_with_an_error(tiny):
    with Server(*tiny, "--shutdown-timeout", 0) as server, ThreadPoolExecutor() as pool:
        error = pool.submit(server.refusal, CHAT, 503, **ENDLESS)
        eventually(lambda: processing(server) == 1)
        server.process.terminate()
        assert "shutting down" in error.result()["message"]
        server.process.wait(60)


def test_a_second_signal_exits_at_once(tiny):
    server = Server(*tiny, "--shutdown-timeout", 600)
    with server.send_without_reading(CHAT, **ENDLESS):
        eventually(lambda: processing(server) == 1)
        server.process.terminate()
        eventually(lambda: server.health() == 503)
        server.process.terminate()
        assert server.process.wait(60) == 128 + signal.SIGTERM


def test_the_process_exits_when_the_engine_thread_dies(tiny):
    program = (
        "import sys; from slotwise.server.cli import main; from slotwise.slots.llama.backend import LlamaBackend;"
        "LlamaBackend.run = lambda *_: 1 / 0; sys.exit(main())"
    )
    port = free_port()
    command = [sys.executable, "-c", program, *map(str, tiny), "--no-warmup", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        next(line for line in process.stderr if "listening" in line)
        assert httpx.post(f"http://127.0.0.1:{port}{CHAT}", json=ENDLESS).status_code == 503
        assert "the engine has failed" in process.stderr.read()
    assert process.returncode == 1


def test_https_a_prefix_and_json_logs(tiny, tmp_path):
    authority, log = trustme.CA(), tmp_path / "log"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    flags = ["--ssl-key-file", pem, "--ssl-cert-file", pem, "--api-prefix", "/llm/", "--log-jsonl", "--log-file", log]
    with Server(*tiny, *flags, wait=False) as server, httpx.Client(verify=trust) as client:
        eventually(lambda: log.exists() and "listening on https" in log.read_text())
        root = f"https://127.0.0.1:{server.port}"
        assert (client.get(f"{root}/health").status_code, client.get(f"{root}/llm").headers["location"]) == (
            404,
            "/llm/",
        )
        reply = client.post(f"{root}/llm/v1/completions", json={"prompt": "abc", "max_tokens": 2, "ignore_eos": True})
        eventually(lambda: reply.headers["x-request-id"] in log.read_text())
        line = json.loads(log.read_text().splitlines()[-1])
        assert (line["message"], line["status"], line["prompt"], line["generated"]) == (
            "POST /v1/completions",
            200,
            3,
            2,
        )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--api-key", ""], "expected a key"),
        (["--api-key-file", "/dev/null"], "holds no key"),
        (["--ssl-key-file", __file__], "needs both"),
        (["--ssl-key-file", __file__, "--ssl-cert-file", __file__], "not a PEM key"),
        (["--cache-dir", __file__], f"--cache-dir {__file__}: it is not a folder"),
    ],
)
def test_bad_settings_get_one_line(tiny, flags, cause):
    result = run(*tiny, *flags, "--port", free_port(), "-lv", 1)
    assert (result.returncode, len(result.stderr.splitlines()), cause in result.stderr) == (1, 1, True)
