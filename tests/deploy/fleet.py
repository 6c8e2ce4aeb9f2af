"""What deploy/compose.yaml describes, as real processes on loopback."""

import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from tests.conftest import ROOT
from tests.e2e.process import Server, eventually, free_port, user

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
KEY, OTHER_KEY = "fleet-key", "other-key"


class Program:
    """A process that serves HTTP, and has started once `ready_path` answers."""

    def __init__(self, command, port, ready_path, log_path):
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=log_path.parent)
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
        self._ready_path, self._log_path = ready_path, log_path

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.wait()

    def ready(self):
        assert self.process.poll() is None, self._log_path.read_text()
        try:
            return self.http.get(self._ready_path).is_success
        except httpx.TransportError:
            return False


class Replica(Server):
    """Configured by the compose file's environment, bar the model."""

    killed = False

    def __init__(self, model):
        environment = SERVICES["replica-1"]["environment"] | {"LLAMA_API_KEY": f"{KEY},{OTHER_KEY}"}
        environment |= {"LLAMA_ARG_HF_REPO": "", "LLAMA_ARG_LOG_JSONL": "0"}
        super().__init__("-m", model, "-t", 1, environment=environment, wait=False)
        self.http.headers["authorization"] = f"Bearer {KEY}"

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()

    def __exit__(self, *exception):
        if not self.killed:
            super().__exit__(*exception)


@dataclass
class Fleet:
    replicas: list[Replica]
    gateway: Program
    addresses: dict[str, str]  # from the compose file's host:port to the one here

    def post(self, path, **body):
        response = self.gateway.http.post(path, json={"model": "slotwise"} | body)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, messages, **fields):
        messages = user(messages) if isinstance(messages, str) else messages
        fields = {"temperature": 0, "max_tokens": 8, "grammar": "root ::= [a-z]{6}"} | fields
        return self.post("/v1/chat/completions", messages=messages, **fields)


def _gateway_command(addresses, port, metrics_port):
    here = {"--host": "127.0.0.1", "--prometheus-host": "127.0.0.1", "--api-key": KEY}
    here |= {"--port": port, "--prometheus-port": metrics_port}
    shipped = [word for word in SERVICES["gateway"]["command"] if word.partition("=")[0] not in here]
    shipped = [re.sub(r"(?<=http://).*", lambda found: addresses[found[0]], word) for word in shipped]
    local = [f"{flag}={value}" for flag, value in here.items()]
    return [sys.executable, "-m", "smg.launch_router", *local, f"--tenant-api-key=other:{OTHER_KEY}", *shipped]


@contextmanager
def running_fleet(model, folder: Path):
    with ExitStack() as stack:
        replicas = [stack.enter_context(Replica(model)) for _ in range(2)]
        eventually(lambda: all(replica.health() == 200 for replica in replicas))
        port, metrics_port = free_port(), free_port()
        addresses = {f"replica-{n}:9931": f"127.0.0.1:{replica.port}" for n, replica in enumerate(replicas, 1)}
        addresses["gateway:29000"] = f"127.0.0.1:{metrics_port}"
        command = _gateway_command(addresses, port, metrics_port)
        gateway = stack.enter_context(Program(command, port, "/readiness", folder / "gateway.log"))
        gateway.http.headers["authorization"] = f"Bearer {KEY}"
        eventually(lambda: gateway.ready() and gateway.http.get("/readiness").json()["healthy_workers"] == 2)
        yield Fleet(replicas, gateway, addresses)
