"""A Hugging Face hub on loopback: listings and downloads, with the ways that they fail."""

import hashlib
import json
import re
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Repo:
    files: dict[str, bytes]
    token: str = ""  # if set, the repository is gated: anyone may list it, but not download
    broken: set[str] = field(default_factory=set)  # files whose download ends half-way
    damaged: set[str] = field(default_factory=set)  # files that arrive with a wrong byte
    drop_after: int | None = None  # bytes of each reply, after which the connection is dropped
    stall_at: int | None = None  # the byte of a file at which its download waits for `resumed`
    resumed: threading.Event = field(default_factory=threading.Event)
    statuses: list[int] = field(default_factory=list)  # errors that the next downloads get
    takes_ranges: bool = True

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
        self.offsets: list[int] = []  # where each download began
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        """From now on, connections are refused."""
        for repo in self.repos.values():
            repo.resumed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that is killed is no fault of the hub's."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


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
        # As on the hub, a small text file is kept in Git and has Git's id.
        digest = hashlib.sha1(b"blob %d\0%s" % (len(body), body)) if name.endswith(".json") else hashlib.sha256(body)
        headers = {"X-Repo-Commit": repo.commit, "ETag": f'"{digest.hexdigest()}"'}
        if self.command == "HEAD":
            return self._reply(200, headers | {"Content-Length": str(len(body))})
        if repo.statuses:
            return self._reply(repo.statuses.pop(0), {})
        if name in repo.damaged:
            body = body[:-1] + bytes([body[-1] ^ 1])
        self._send_range(repo, name, body, headers)

    def _send_range(self, repo: Repo, name: str, body: bytes, headers: dict[str, str]) -> None:
        status, start, end = 200, 0, len(body)
        if repo.takes_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            status, start, end = 206, int(asked[1]), min(int(asked[2] or end) + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
        self.server.downloads.append(name)
        self.server.offsets.append(start)
        if name in repo.broken:
            # With no Content-Length the cut looks like a clean end, which is the harder case.
            return self._reply(status, headers, body[start : len(body) // 2])
        self._reply(status, headers | {"Content-Length": str(end - start)})
        if repo.stall_at is not None and start <= repo.stall_at < end:
            self.wfile.write(body[start : repo.stall_at])
            start = repo.stall_at
            repo.resumed.wait()
        self.wfile.write(body[start:end][: repo.drop_after])

    def _reply(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keep the test output quiet."""
