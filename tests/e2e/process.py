"""slotwise as a real process on loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai

COMMAND = str(Path(sys.executable).with_name("slotwise"))
# Tests often keep two servers up, and threads that spin while waiting would starve the other.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
ENVIRONMENT["GOMP_SPINCOUNT"] = "2000"


def no_downloads(folder):
    """An environment in which a router lists none of the models that other tests have fetched or converted."""
    return {"HF_HUB_CACHE": f"{folder}/.hub", "SLOTWISE_CACHE": f"{folder}/.cache"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run(*arguments, environment=(), **options):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=ENVIRONMENT | dict(environment), **options
    )


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def user(text):
    return [{"role": "user", "content": text}]


class Server:
    def __init__(self, *arguments, environment=(), wait=True):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [COMMAND, *map(str, arguments), "--port", str(self.port)]
        self.process = subprocess.Popen(command, stderr=self._log, env=ENVIRONMENT | dict(environment))
        self.http = httpx.Client(base_url=self.url, timeout=120)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=120)
        if wait:
            eventually(lambda: self.health() not in (None, 503))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.openai.close()
        self.process.terminate()
        code, log = self.process.wait(60), self.log
        self._log.close()
        assert code == 0 and "Traceback" not in log, log

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def health(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/health").status_code
        except httpx.TransportError:
            return None

    def post(self, path, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, path, status=400, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()["error"]

    def chat(self, messages, **fields):
        messages = user(messages) if isinstance(messages, str) else messages
        return self.post("/v1/chat/completions", messages=messages, **{"temperature": 0, "max_tokens": 8} | fields)

    def complete(self, prompt, **fields):
        return self.post("/v1/completions", prompt=prompt, **{"temperature": 0, "max_tokens": 8} | fields)

    def events(self, path, **body):
        response = self.http.post(path, json=body | {"stream": True})
        assert response.status_code == 200, response.text
        return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]

    def send_without_reading(self, path, **body):
        data = json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode())
        connection.sendall(data)
        return connection

    def metrics(self):
        lines = self.http.get("/metrics").text.splitlines()
        return {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if not line.startswith("#")}


def content(reply):
    return reply["choices"][0]["message"]["content"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]
