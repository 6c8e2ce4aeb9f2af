"""What the soak's clients send. Each kind of request knows its own right reply."""

import asyncio
import contextlib
import math
import random
import string
from dataclasses import dataclass
from typing import Any

import orjson

from benchmarks.contestant import Json

CHAT = "/v1/chat/completions"
WINDOW = 512
SYSTEM = {"role": "system", "content": "You answer for the support desk. Be brief and be kind."}
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": None, "sales": None}},
    "angry": {"type": "noul", "instructions": "Is the writer angry?"},
}
BAD_BODIES = [b"", b"{", b"[" * 500, b"\xff", b'{"messages": 1}', b'{"messages": [{"role": "user"}], "n": 0}']
REFERENCES = 24


class Refused(Exception):
    """The queue was full."""


class Killed(Exception):
    """A router said that the model's process was killed."""


class Wrong(Exception):
    pass


def expect(holds: object, what: str) -> None:
    if not holds:
        raise Wrong(what)


def words(rng: random.Random, count: int) -> str:
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=4)) for _ in range(count))


def asking(text: str) -> list[Json]:
    return [SYSTEM, {"role": "user", "content": text}]


@dataclass
class Reference:
    """A text's answers from the idle server, without its cache."""

    text: str
    logprobs: list[float]
    probabilities: list[float]


class Client:
    def __init__(self, port: int, seed: int, references: list[Reference], tolerance: float, model: str = "") -> None:
        self.rng = random.Random(seed)
        self.largest_drift = 0.0
        self._port = port
        self._model = model
        self._references = references
        self._tolerance = tolerance

    async def _open(self, path: str, body: Json | bytes) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        data = body if isinstance(body, bytes) else orjson.dumps(body)
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(f"POST {path}?model={self._model} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n".encode())
        writer.write(f"Content-Length: {len(data)}\r\n\r\n".encode() + data)
        return reader, writer

    async def _post(self, path: str, body: Json | bytes, status: int = 200) -> Any:
        """The reply's JSON, or a stream's events."""
        reader, writer = await self._open(path, body)
        with contextlib.closing(writer):
            head, _, data = (await reader.read()).partition(b"\r\n\r\n")
        if head[9:12] == b"429":
            expect(b"retry-after" in head and b"queue is full" in data, "a 429 does not say why, or when to retry")
            raise Refused
        if b"its process was killed" in data:
            raise Killed(data[-200:].decode(errors="replace"))
        expect(head[9:12] == b"%d" % status, f"expected {status}, got {head[9:12]!r} {data[:200]!r}")
        if b"text/event-stream" not in head:
            return orjson.loads(data)
        expect(b"data: [DONE]" in data and b'data: {"error"' not in data, f"a stream broke off: {data[-200:]!r}")
        return [orjson.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: {")]

    def _chat(self, text: str, **fields: Any) -> Json:
        return {"messages": asking(text), "priority": self.rng.choice([0, 0, 0, -5, 5]), **fields}

    async def reference(self) -> Reference:
        text = words(self.rng, self.rng.randint(4, 30))
        logprobs = await self._logprobs(text, cache_prompt=False)
        return Reference(text, logprobs, await self._probabilities(text, cache_salt=text))

    async def _logprobs(self, text: str, **fields: Any) -> list[float]:
        """The reply is fixed, or a near tie between two tokens would send two right runs different ways."""
        fixed = {"logit_bias": {"a": 100}, "temperature": 0, "max_tokens": 24, "logprobs": True}
        reply = await self._post(CHAT, self._chat(text, **fixed, **fields))
        return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]]

    async def _probabilities(self, text: str, **fields: Any) -> list[float]:
        answers = (await self._post("/v1/systemone", {"state": text, "questions": QUESTIONS, **fields}))["answers"]
        return [answers["angry"]["noul"], *answers["team"]["probabilities"].values()]

    def _compare(self, found: list[float], cold: list[float]) -> None:
        drift = max(abs(a - b) for a, b in zip(found, cold, strict=True)) if len(found) == len(cold) else math.inf
        self.largest_drift = max(self.largest_drift, drift)
        expect(drift <= self._tolerance, f"the numbers are {drift:.3f} away from those of a cold run")

    async def known_chat(self) -> None:
        reference = self.rng.choice(self._references)
        self._compare(await self._logprobs(reference.text), reference.logprobs)

    async def decision(self) -> None:
        reference = self.rng.choice(self._references)
        salt = self.rng.choice(["", "", words(self.rng, 1)])
        self._compare(await self._probabilities(reference.text, cache_salt=salt), reference.probabilities)

    async def stream(self) -> None:
        mark = words(self.rng, 3)
        grammar = f'root ::= [0-9]{{8}} "{mark}" [0-9]{{8}}'
        events = await self._post(CHAT, self._chat(words(self.rng, 20), grammar=grammar, stream=True))
        text = "".join(event["choices"][0]["delta"].get("content") or "" for event in events)
        expect(text[8:-8] == mark and len({event["id"] for event in events}) == 1, f"asked for {mark!r}, got {text!r}")

    async def tool_call(self) -> None:
        mark = words(self.rng, 2)
        parameters = {"type": "object", "properties": {"id": {"const": mark}}, "required": ["id"]}
        tool = {"type": "function", "function": {"name": "find", "parameters": parameters}}
        body = self._chat("Find it.", tools=[tool], tool_choice="required", parallel_tool_calls=False)
        message = (await self._post(CHAT, body))["choices"][0]["message"]
        calls = [orjson.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]
        expect(calls == [{"id": mark}], f"asked for a call with {mark!r}, got {message}")

    async def shift(self) -> None:
        prompt = [self.rng.randrange(32, 127) for _ in range(WINDOW - 20)]
        reply = await self._post("/v1/completions", {"prompt": prompt, "max_tokens": 50, "ignore_eos": True})
        expect(reply["usage"]["completion_tokens"] == 50, f"a shifted reply was cut short: {reply['usage']}")

    async def disconnect(self) -> None:
        body = self._chat(words(self.rng, 10), max_tokens=100_000, ignore_eos=True, stream=self.rng.random() < 0.7)
        reader, writer = await self._open(CHAT, body)
        with contextlib.closing(writer), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.rng.choice([0.01, 0.3, 3])):
                await reader.readexactly(self.rng.choice([1, 200]))

    async def bad_body(self) -> None:
        overflow = {"messages": asking(words(self.rng, 2 * WINDOW)), "stream": True}
        body = self.rng.choice([*BAD_BODIES, overflow, self._chat("Hi", grammar="root ::= (")])
        expect((await self._post(CHAT, body, 400))["error"]["message"], "a 400 does not say why")


MIX = {
    Client.known_chat: 5,
    Client.stream: 4,
    Client.decision: 3,
    Client.tool_call: 2,
    Client.disconnect: 2,
    Client.bad_body: 2,
    Client.shift: 1,
}
