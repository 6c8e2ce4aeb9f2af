"""Where log lines go, and which of them."""

import logging
import sys

_LEVELS = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.INFO, logging.DEBUG)
_ENGINE_WARNINGS = 4


def configure_logging(verbosity: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    level = _LEVELS[min(verbosity, len(_LEVELS) - 1)]
    for name in ("slotwise", "uvicorn"):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.propagate = False
    logging.getLogger("slotwise").setLevel(level)
    logging.getLogger("uvicorn").setLevel(max(level, logging.WARNING))
    logging.getLogger("slotwise.engine").setLevel(level if verbosity >= _ENGINE_WARNINGS else logging.CRITICAL)
