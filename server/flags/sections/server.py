"""Listening and logging."""

from dataclasses import dataclass

from slotwise.server.flags.spec import comma_list, integer, one_of, option, switch


# fmt: off
@dataclass(frozen=True)
class ServerFlags:
    """Server"""

    host: tuple[str, ...] = option("--host HOSTS", comma_list, ("127.0.0.1",),
        "addresses to listen on, or socket paths that end in .sock, separated by commas", "HOST")
    port: int = option("--port N", integer(0, 65535), 9931, "port to listen on; 0 is any free one", "PORT")
    metrics: bool = switch("--metrics", False, "serve Prometheus metrics at /metrics", "ENDPOINT_METRICS")
    props: bool = switch("--props", False, "allow POST /props", "ENDPOINT_PROPS")
    slots: bool = switch("--slots | --no-slots", True, "show the slots at /slots", "ENDPOINT_SLOTS")
    api_prefix: str = option("--api-prefix PATH", lambda text: f"/{text.strip('/')}".rstrip("/"), "",
        "serve everything under this path", "API_PREFIX")
    ui: bool = switch("--ui --webui | --no-ui --no-webui", True, "serve the page at /", "UI")
    verbosity: int = option("-lv --verbosity --log-verbosity N", integer(0), 3,
        "1 errors, 2 warnings, 3 information, 4 the engine's warnings while serving, 5 everything", "LOG_VERBOSITY")
    verbose: bool = switch("-v --verbose --log-verbose", False, "log everything")
    log_file: str = option("--log-file FILE", str, "", "also append the log to this file", "LOG_FILE")
    log_jsonl: bool = switch("--log-jsonl | --no-log-jsonl", False,
        "log one JSON object a line, to standard output", "LOG_JSONL")
    log_disable: bool = switch("--log-disable", False, "log nothing")
    config: str = option("--config FILE", str, "",
        "read flags from this TOML file; flags and variables override it", "CONFIG", kw_only=True)
    help: bool = switch("-h --help --usage", False, "show this help and exit")
    version: bool = switch("--version", False, "show the version and exit")
    completion: str = option("--completion SHELL", one_of("bash", "zsh", "fish"), "",
        "print the completion script for bash, zsh or fish, and exit", kw_only=True)
    completion_bash: bool = switch("--completion-bash", False, "the same, for bash", kw_only=True)
