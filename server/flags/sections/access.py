"""Who may call the server, and how much."""

from dataclasses import dataclass

from slotwise.server.flags.spec import comma_list, integer, option, switch

# fmt: off


def _keys(text: str) -> tuple[str, ...]:
    if not comma_list(text):  # an unset shell variable must not leave the server open
        raise ValueError("expected a key")
    return comma_list(text)


@dataclass(frozen=True)
class AccessFlags:
    """Access and load"""

    api_keys: tuple[str, ...] = option("--api-key KEYS", _keys, (),
        "keys that clients must send, separated by commas", "$LLAMA_API_KEY", adds=True)
    api_key_file: str = option("--api-key-file FILE", str, "",
        "a file with one key on each line; # starts a comment line", "API_KEY_FILE")
    ssl_key_file: str = option("--ssl-key-file FILE", str, "", "a PEM private key, to serve HTTPS", "SSL_KEY_FILE")
    ssl_cert_file: str = option("--ssl-cert-file FILE", str, "", "its PEM certificate", "SSL_CERT_FILE")
    cors_origins: tuple[str, ...] = option("--cors-origins ORIGINS", comma_list, ("*",),
        "web origins that may call the server, separated by commas; localhost allows only its own page",
        "CORS_ORIGINS")
    cors_methods: str = option("--cors-methods METHODS", str, "GET, POST, DELETE, OPTIONS",
        "methods that other origins may use", "CORS_METHODS")
    cors_headers: str = option("--cors-headers HEADERS", str, "*",
        "headers that other origins may send", "CORS_HEADERS")
    cors_credentials: bool = switch("--cors-credentials | --no-cors-credentials", True,
        "let other origins send credentials", "CORS_CREDENTIALS")
    max_queue: int = option("--max-queue N", integer(0), 256,
        "requests that may wait beyond the slots; more get 429", "MAX_QUEUE")
    timeout: int = option("-to --timeout SECONDS", integer(1), 3600,
        "drop a client that stops sending or reading for this long", "TIMEOUT")
    sse_ping_interval: int = option("--sse-ping-interval SECONDS", integer(-1), 30,
        "send a comment on a stream that has been silent this long; -1 is never", "SSE_PING_INTERVAL")
    shutdown_timeout: int = option("--shutdown-timeout SECONDS", integer(0), 25,
        "how long running requests get to finish after SIGTERM", "SHUTDOWN_TIMEOUT")
