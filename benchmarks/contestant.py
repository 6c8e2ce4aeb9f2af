"""A server under test: its process, and a client light enough not to compete with it for the CPU."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import httpx
import orjson
import psutil

Json = dict[str, Any]
SLOTWISE = str(Path(sys.executable).with_name("slotwise"))


@dataclass
class Answer:
    started: float
    text: str = ""
    usage: Json = field(default_factory=dict)
    timings: Json = field(default_factory=dict)
    arrivals: list[float] = field(default_factory=list)  # when each piece of text came

    @property
    def tokens(self) -> int:
        return int(self.usage.get("completion_tokens", len(self.arrivals)))

    @property
    def cached(self) -> int:
        return int(self.usage.get("prompt_tokens_details", {}).get("cached_tokens", 0))


class Contestant:
    def __init__(self, command: Sequence[str]) -> None:
        self.command = list(command)
        self.is_slotwise = "slotwise" in Path(command[0]).name

    def __enter__(self) -> Self:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.TemporaryFile()
        command = [*self.command, "--host", "127.0.0.1", "--port", str(self.port)]
        started = time.perf_counter()
        self.process = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        ready = "/health" if "--api-key" in command else "/v1/models"  # not every contestant has /health
        while self.process.poll() is None:
            try:
                if httpx.get(self.url + ready, verify=False).is_success:  # loading certificates is slow
                    self.startup_seconds = time.perf_counter() - started
                    return self
            except httpx.TransportError:
                pass
            time.sleep(0.05)
        raise SystemExit(f"{command[0]} did not start:\n{self.log()[-2000:]}")

    def log(self) -> str:
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).decode(errors="replace")

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self._log.close()

    def restart(self) -> None:
        self.__exit__()
        self.__enter__()

    def peak_memory(self) -> int:
        """The resident high-water mark in bytes, or the present size where the system keeps none."""
        status = Path(f"/proc/{self.process.pid}/status")
        if not status.exists():
            return psutil.Process(self.process.pid).memory_info().rss
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])

    async def _lines(self, path: str, body: Json) -> AsyncIterator[bytes]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=1 << 26)
        try:
            data = orjson.dumps(body)
            head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
            writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data)
            headers = await reader.readuntil(b"\r\n\r\n")
            if b" 200 " not in headers[:16]:
                raise RuntimeError(f"{self.command[0]} refused {path}: {(await reader.read()).decode()}")
            while line := await reader.readline():
                yield line
        finally:
            writer.close()

    async def post(self, path: str, body: Json) -> Any:
        return orjson.loads(b"".join([line async for line in self._lines(path, body)]))

    async def chat(self, messages: list[Json], answer: Answer | None = None, **fields: Any) -> Answer:
        """Stream a reply. Pass `answer` to watch it grow."""
        answer = answer or Answer(time.perf_counter())
        body = {"messages": messages, "stream": True, "stream_options": {"include_usage": True}, **fields}
        async for line in self._lines("/v1/chat/completions", body):
            if not line.startswith(b"data: {"):
                continue
            chunk = orjson.loads(line[6:])
            if "error" in chunk:
                raise RuntimeError(f"{self.command[0]} failed: {chunk['error']}")
            answer.usage = chunk.get("usage") or answer.usage
            answer.timings = chunk.get("timings") or answer.timings
            if chunk["choices"] and (text := chunk["choices"][0]["delta"].get("content")):
                answer.text += text
                answer.arrivals.append(time.perf_counter())
        return answer
