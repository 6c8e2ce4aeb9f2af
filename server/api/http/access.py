"""API keys, and which web pages may call the server."""

import hashlib
import hmac
import ipaddress
import re
from itertools import pairwise

from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.flags.text_files import read_text_file

Headers = dict[bytes, bytes]

# Any text may be a key, so a label goes in a comment, where llama-server passes over it too.
_LABEL = re.compile(r"#\s*label\s*:\s*(.+)", re.IGNORECASE)
_INLINE_LABEL = re.compile(r"(\S+)\s+(#\s*label\s*:.+)", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _digest(key: bytes) -> str:
    return hashlib.sha256(b"slotwise owner:" + key).hexdigest()


class Keys:
    def __init__(self, settings: Settings) -> None:
        keys = listed_keys(settings)
        self.digests = [_digest(key.encode()) for key, _ in keys]
        self.labels = {_digest(key.encode()): label for key, label in keys if label}  # by owner

    def owner(self, headers: Headers) -> str:
        """The digest of the caller's key, which stands for it everywhere else. Nothing when there are no keys."""
        if not self.digests:
            return ""
        for offered in (headers.get(b"authorization"), headers.get(b"x-api-key")):
            if offered:
                digest = _digest(offered[7:].strip() if offered[:7].lower() == b"bearer " else offered)
                # Every key is compared, each in constant time.
                if sum(hmac.compare_digest(digest, known) for known in self.digests):
                    return digest
        raise RequestError("Invalid API Key", 401, "authentication_error")


def listed_keys(settings: Settings) -> list[tuple[str, str]]:
    """Every key that the flags give, with its label if it has one."""
    in_file = _read_keys(settings.api_key_file) if settings.api_key_file else []
    return [*((key, "") for key in settings.api_keys), *in_file]


def _read_keys(path: str) -> list[tuple[str, str]]:
    """Each key, with the label that stands after it or right above it, if one does."""
    lines = [line.strip() for line in read_text_file(path, "--api-key-file").splitlines() if line.strip()]
    keys = []
    for above, line in pairwise(["", *lines]):
        if not line.startswith("#"):
            key, comment = inline.groups() if (inline := _INLINE_LABEL.fullmatch(line)) else (line, above)
            keys.append((key, label[1] if (label := _LABEL.fullmatch(comment)) else ""))
    if not keys:  # or the server would be open while its operator thinks it locked
        raise StartupError(f"--api-key-file {path}: it holds no key")
    return keys


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._any = "*" in settings.cors_origins
        self._listed = {origin.lower().rstrip("/") for origin in settings.cors_origins} - {"localhost"}

    def reply_headers(self, headers: Headers) -> list[tuple[bytes, bytes]]:
        origin = headers.get(b"origin")
        if not origin or not (self._any or origin.decode("latin-1").lower() in self._listed):
            return []
        credentials = self._settings.cors_credentials
        return [
            (b"access-control-allow-origin", b"*" if self._any and not credentials else origin),
            (b"access-control-expose-headers", b"x-request-id, retry-after"),
            (b"vary", b"Origin"),
            *([(b"access-control-allow-credentials", b"true")] if credentials else []),
        ]

    def preflight_headers(self, headers: Headers) -> dict[str, str]:
        allowed = self._settings.cors_headers
        if allowed == "*":  # browsers do not count Authorization as part of the wildcard
            allowed = headers.get(b"access-control-request-headers", b"*").decode("latin-1")
        return {"access-control-allow-methods": self._settings.cors_methods, "access-control-allow-headers": allowed}

    def check(self, headers: Headers, local_address: str, is_page: bool) -> None:
        """Leaving out CORS headers only hides the reply: a browser would still have sent the request."""
        if not self._any and not self._allows(headers, local_address, is_page):
            raise RequestError("Cross-origin request not allowed (see --cors-origins)", 403, "permission_error")

    def _allows(self, headers: Headers, local_address: str, is_page: bool) -> bool:
        host, origin = (headers.get(name, b"").decode("latin-1").lower() for name in (b"host", b"origin"))
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        expected = is_loopback(name) or name in ("0.0.0.0", "::")
        # Any other name that reaches loopback belongs to a page that has pointed its DNS here.
        if is_loopback(local_address) and not expected and host not in {o.partition("://")[2] for o in self._listed}:
            return False
        if origin:
            return origin in self._listed or origin.partition("://")[2] == host != ""
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            return is_page and headers.get(b"sec-fetch-mode") == b"navigate"
        return True
