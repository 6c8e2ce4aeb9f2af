"""Where an image's bytes may come from: the request itself, a listed host, or the media folder."""

import asyncio
import base64
import functools
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

from slotwise.server.errors import RequestError

if TYPE_CHECKING:
    import httpx2

Bytes = TypeVar("Bytes", bytes, bytearray)

MOST_BYTES = 32 << 20
MOST_SECONDS = 10.0
MOST_REDIRECTS = 3


def decode_inline(url: str) -> bytes:
    if url[:5].lower() == "data:":
        header, _, url = url.partition(",")
        if not header.lower().endswith(";base64"):
            raise RequestError("an image's data: URL must be base64, as in data:image/png;base64,...")
    text = "".join(url.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise RequestError("an image is neither valid base64 nor a data:, http(s):// or file:// URL") from None


def read_file(url: str, media_path: str) -> bytes:
    if not media_path:
        raise RequestError("file:// images are not allowed: start the server with --media-path")
    folder = Path(media_path).expanduser().resolve()
    name = unquote(url[len("file://") :])
    try:
        path = (folder / name).resolve()
        if path.is_relative_to(folder) and path.is_file():
            with path.open("rb") as file:
                return _within_limit(file.read(MOST_BYTES + 1))
    except (OSError, ValueError, RuntimeError):  # the last is a loop of links
        pass
    # One answer for every cause, which tells nothing of the files outside.
    raise RequestError(f"there is no readable file {name[:200]!r} under --media-path")


async def fetch(url: str, hosts: Sequence[str]) -> bytes:
    if not hosts:
        raise RequestError("image URLs are not fetched: send base64, or start the server with --media-hosts")
    httpx2, certificates = await asyncio.to_thread(_http_library)
    try:
        # A compressed body could unpack far beyond the limit, so none is asked for or unpacked.
        headers = {"accept-encoding": "identity", "user-agent": "slotwise"}
        client = httpx2.AsyncClient(headers=headers, verify=certificates, trust_env=False, timeout=None)
        async with asyncio.timeout(MOST_SECONDS), client:
            return await _follow(client, httpx2.URL(url), hosts)
    except TimeoutError:
        raise RequestError(f"fetching an image took more than {MOST_SECONDS:g} seconds") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise RequestError(f"cannot fetch an image: {str(error) or type(error).__name__}") from None


@functools.cache
def _http_library() -> tuple[Any, ssl.SSLContext]:
    """Both are slow to load, and most servers never fetch anything."""
    import httpx2

    return httpx2, httpx2.create_ssl_context()


async def _follow(client: "httpx2.AsyncClient", url: "httpx2.URL", hosts: Sequence[str]) -> bytes:
    for _ in range(MOST_REDIRECTS + 1):
        if not is_listed(url, hosts):
            raise RequestError(f"images are not fetched from {url.netloc.decode()!r}: it is not in --media-hosts")
        async with client.stream("GET", url) as response:
            if response.next_request:
                url = response.next_request.url
                continue
            if response.status_code != 200:
                raise RequestError(f"cannot fetch an image: {url.host} answered HTTP {response.status_code}")
            data = bytearray()
            async for piece in response.aiter_raw():
                data += piece
                _within_limit(data)
            return bytes(data)
    raise RequestError(f"an image's URL redirects more than {MOST_REDIRECTS} times")


def is_listed(url: "httpx2.URL", hosts: Sequence[str]) -> bool:
    """An entry without a port stands for the scheme's own, so listing a host does not open its other services."""
    if url.scheme not in ("http", "https"):
        return False
    names = {url.netloc.decode().lower()}
    if url.port is None:
        names.add(f"{url.netloc.decode().lower()}:{443 if url.scheme == 'https' else 80}")
    return any(
        name.endswith(host[1:]) if host.startswith("*.") else name == host
        for host in map(str.lower, hosts)
        for name in names
    )


def _within_limit(data: Bytes) -> Bytes:
    if len(data) > MOST_BYTES:
        raise RequestError(f"an image file is larger than {MOST_BYTES >> 20} MiB")
    return data
