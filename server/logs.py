"""Where log lines go, and which of them."""

import json
import logging
import re
import sys

from slotwise.server.errors import StartupError

_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.INFO, logging.DEBUG)
_ENGINE_WARNINGS = 4
_ONE_WORD = re.compile(r"[\w.:/*@+-]+")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": round(record.created, 3), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))


class _TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        return super().formatMessage(record) + "".join(f" {name}={_quoted(value)}" for name, value in fields.items())


def _quoted(value: object) -> str:
    """So that a name with spaces in it cannot pass for more fields."""
    return str(value) if _ONE_WORD.fullmatch(str(value)) else json.dumps(str(value), ensure_ascii=False)


def configure_logging(verbosity: int, path: str = "", as_json: bool = False) -> None:
    """A record's `fields` extra becomes keys of a JSON line, or name=value pairs of a text line."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout if as_json else sys.stderr)]
    try:
        handlers += [logging.FileHandler(path, encoding="utf-8")] if path else []
    except OSError as error:
        raise StartupError(f"--log-file {path}: {error.strerror}") from None
    for handler in handlers:
        handler.setFormatter(_JsonLines() if as_json else _TextLines("%(asctime)s %(levelname)s %(message)s", "%X"))
    level = _LEVELS[min(verbosity, len(_LEVELS) - 1)]
    logger = logging.getLogger("slotwise")
    logger.handlers, logger.propagate = handlers, False
    logger.setLevel(level)
    logging.getLogger("slotwise.engine").setLevel(level if verbosity >= _ENGINE_WARNINGS else logging.CRITICAL)


def include_uvicorn() -> None:
    """Send its warnings where our lines go. A program that mounts our app configures uvicorn itself."""
    ours, theirs = logging.getLogger("slotwise"), logging.getLogger("uvicorn")
    theirs.handlers, theirs.propagate = list(ours.handlers), False
    theirs.setLevel(max(ours.level, logging.WARNING))
