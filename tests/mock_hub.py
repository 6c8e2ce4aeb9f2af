"""A Hugging Face hub on loopback: listings and downloads, with the ways that they fail."""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Repo:
    files: dict[str, bytes]
    token: str = ""  # if set, the repository is gated: anyone may list it, but not download
    broken: set[str] = field(default_factory=set)  # files whose download ends half-way

    @property
    def commit(self) -> str:
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class MockHub(ThreadingHTTPServer):
    """Point HF_ENDPOINT at `url`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, Repo] = {}
        self.requests: list[str] = []
        self.downloads: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        """From now on, connections are refused."""
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MockHub

    def do_GET(self) -> None:
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        name, _, revision_and_file = path.removeprefix("/api/models").strip("/").partition("/resolve/")
        repo = self.server.repos.get(name)
        if repo is None:
            self._reply(401, {"X-Error-Code": "RepoNotFound"})
        elif revision_and_file:
            self._send_file(repo, revision_and_file.partition("/")[2])
        else:
            listing = {"id": name, "sha": repo.commit, "siblings": [{"rfilename": f} for f in repo.files]}
            self._reply(200, {"Content-Type": "application/json"}, json.dumps(listing).encode())

    do_HEAD = do_GET

    def _send_file(self, repo: Repo, name: str) -> None:
        if repo.token and self.headers["Authorization"] != f"Bearer {repo.token}":
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        if name not in repo.files:
            return self._reply(404, {"X-Error-Code": "EntryNotFound"})
        body = repo.files[name]
        headers = {"X-Repo-Commit": repo.commit, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        if self.command == "GET":
            self.server.downloads.append(name)
            if name in repo.broken:
                # With no Content-Length the cut looks like a clean end, which is the harder case.
                return self._reply(200, headers, body[: len(body) // 2])
        self._reply(200, headers | {"Content-Length": str(len(body))}, body)

    def _reply(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keep the test output quiet."""
