"""The HTTP API of a running server, or of a model that is loaded here. The modes cannot tell the two apart."""

import asyncio
import contextlib
import hashlib
import json
import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import httpx2

from slotwise.server.api.http.access import listed_keys
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import flags_of, split_arguments
from slotwise.server.flags.table import Settings
from slotwise.server.modes.decide.flags import AskingFlags
from slotwise.server.modes.decide.inputs import same_wording

Json = dict[str, Any]

_BUSY = (429, 503)  # the queue is full, or the model is loading
_PAUSES = (0.25, 0.5, 1, 2, 4, *[8] * 14)  # seconds between tries: two minutes in all
_CLIENT_FLAGS = {"model", "api_keys", "api_key_file", "timeout", "verbosity", "verbose", "log_disable", "log_file"}
_ANSWERS_DEPEND_ON = ("model_path", "model_ftype", "model_fingerprint", "decision_method")


class Client:
    """A refused request raises RequestError, and a server that cannot be used StartupError."""

    def __init__(self, http: httpx2.AsyncClient, model: str = "") -> None:
        self._http = http
        self._model = {"model": model} if model else {}

    async def get(self, path: str) -> Json:
        return self._json(await self._send("GET", path))

    async def download(self, path: str) -> bytes:
        return (await self._send("GET", path)).content

    async def post(self, path: str, body: Json) -> Json:
        return self._json(await self._send("POST", path, json.dumps(self._model | body)))

    async def identity(self, questions: Json) -> str:
        """Changes with the model, and with what it has been taught about questions of these wordings."""
        props = await self.get("props")
        taught = [*props.get("lessons", ()), *props.get("calibrations", ())]
        taught = [one for one in taught if any(same_wording(one["question"], asked) for asked in questions.values())]
        adapters = json.loads(await self.download("lora-adapters"))
        return digest([[props.get(name) for name in _ANSWERS_DEPEND_ON], taught, adapters])

    async def check_model(self) -> None:
        """A server with one model answers to any name, so a wrong one would go unnoticed."""
        try:
            props = await self.get("props")
        except RequestError as error:
            raise StartupError(f"{self._http.base_url}: {error}") from None
        if props.get("role") == "router":
            names = [model["id"] for model in (await self.get("v1/models"))["data"]]
            raise StartupError(f"{self._http.base_url} serves several models; name one with -m: {', '.join(names)}")
        if name := self._model.get("model"):
            await self.get(f"v1/models/{quote(name)}")

    async def _send(self, method: str, path: str, body: str | None = None) -> httpx2.Response:
        for pause in (*_PAUSES, None):
            try:
                reply = await self._http.request(method, path, params=self._model, content=body)
            except httpx2.HTTPError as error:
                raise StartupError(f"no answer from {self._http.base_url}: {error or type(error).__name__}") from None
            if reply.status_code not in _BUSY or pause is None:
                break
            await asyncio.sleep(pause)
        if reply.status_code == 401:
            raise StartupError(f"{self._http.base_url} needs a valid key: pass --api-key, or set LLAMA_API_KEY")
        if reply.is_success:
            return reply
        if not isinstance(refusal := self._json(reply).get("error"), dict):
            raise self._stranger(reply)
        raise RequestError(str(refusal.get("message")), reply.status_code, param=refusal.get("param"))

    def _json(self, reply: httpx2.Response) -> Json:
        with contextlib.suppress(ValueError):
            if isinstance(content := reply.json(), dict):
                return content
        raise self._stranger(reply)

    def _stranger(self, reply: httpx2.Response) -> StartupError:
        return StartupError(f"{reply.url} does not answer as slotwise does (status {reply.status_code})")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


@contextlib.asynccontextmanager
async def connect(settings: AskingFlags) -> AsyncIterator[Client]:
    """A refusal that the mode does not handle ends the command with the server's message."""
    try:
        async with _remote(settings) if settings.server else _local(settings) as client:
            yield client
    except RequestError as error:
        raise StartupError(str(error)) from None


@contextlib.asynccontextmanager
async def _remote(settings: AskingFlags) -> AsyncIterator[Client]:
    server_flags = flags_of(Settings).keys() - _CLIENT_FLAGS
    for name, spelling, _ in split_arguments(list(settings.arguments), flags_of(type(settings)), {}):
        if name in server_flags:
            raise StartupError(f"{spelling} cannot change a running server: leave out either it or --server")
    url = settings.server if "://" in settings.server else f"http://{settings.server}"
    try:
        http = httpx2.AsyncClient(
            base_url=url.rstrip("/").removesuffix("/v1"),  # as OpenAI's clients are given it
            headers=_headers(settings),
            timeout=httpx2.Timeout(settings.timeout, connect=10),
        )
    except (httpx2.InvalidURL, ValueError) as error:
        raise StartupError(f"--server {settings.server}: {error}") from None
    async with http:
        client = Client(http, settings.model)
        await client.check_model()
        yield client


@contextlib.asynccontextmanager
async def _local(settings: AskingFlags) -> AsyncIterator[Client]:
    from slotwise.server.api.app import attach, create_app, load_runtime  # slow to import

    settings = replace(settings, api_prefix="", ui=False)
    app, runtime = create_app(settings), load_runtime(settings)
    if not settings.verbose:  # or each row would be logged as a request
        log = logging.getLogger("slotwise")
        log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    transport = httpx2.ASGITransport(app)
    http = httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers=_headers(settings))
    async with runtime.running(), http:
        attach(app, runtime)
        yield Client(http)


def _headers(settings: Settings) -> dict[bytes, bytes]:
    keys = listed_keys(settings)
    return {b"content-type": b"application/json"} | (
        {b"authorization": f"Bearer {keys[0][0]}".encode()} if keys else {}
    )
