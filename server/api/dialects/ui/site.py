"""Static files: the built-in page, or the folder that --path names."""

import contextlib
from pathlib import Path, PurePosixPath

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from slotwise import webui

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
_BUILT_IN_HEADERS = {
    "content-security-policy": POLICY,
    "referrer-policy": "no-referrer",
    "x-dns-prefetch-control": "off",
}
# Some systems' own tables call a script plain text, and browsers then refuse to run it.
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


class Site:
    """Pure ASGI middleware. It answers a GET that names a file, with no key needed, and passes on all else."""

    def __init__(self, app: ASGIApp, folder: Path | None = None) -> None:
        self._app = app
        self._built_in = folder is None
        # StaticFiles follows no link that leads out of its folder.
        self._files = StaticFiles(directory=folder or Path(webui.__file__).parent)
        self._headers = _HEADERS | (_BUILT_IN_HEADERS if self._built_in else {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reads = scope["type"] == "http" and scope["method"] in ("GET", "HEAD")
        response = await self._find(scope) if reads else None
        await (response or self._app)(scope, receive, send)

    async def _find(self, scope: Scope) -> Response | None:
        name = self._name(scope["path"])
        if name is None:
            return None
        with contextlib.suppress(HTTPException, OSError, ValueError):  # no such file, or no possible name for one
            response = await self._files.get_response(str(name), scope)
            response.headers.update(self._headers)
            if name.suffix in _TYPES:
                response.headers["content-type"] = _TYPES[name.suffix]
            return response
        return None

    def _name(self, path: str) -> PurePosixPath | None:
        name = PurePosixPath((path + "index.html" if path.endswith("/") else path).lstrip("/"))
        if any(part.startswith(".") for part in name.parts):  # .git and .env, as well as ..
            return None
        if not self._built_in or path == "/":
            return name
        return name.relative_to("ui") if path.startswith("/ui/") and name.suffix in _TYPES else None
