"""The flags that concern the whole process."""

import logging
import sys

from slotwise.server.errors import StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.logs import configure_logging

log = logging.getLogger("slotwise")


def apply_to_process(settings: Settings, serves: bool = False) -> None:
    """Threads that start later inherit its priority. `serves` says that the mode is the server."""
    if settings.is_router and not serves:
        raise StartupError("only the server takes several models: name one with -m or -hf, without --models-* flags")
    if serves:  # beside a thread that is preparing a request, each step must win the GIL back many times
        sys.setswitchinterval(0.0005)
    verbosity = 0 if settings.log_disable else 5 if settings.verbose else settings.verbosity
    configure_logging(verbosity, settings.log_file, settings.log_jsonl)
    for warning in settings.warnings:
        log.warning("%s", warning)
    if settings.sleep_idle_seconds > 0 and not serves:
        log.warning("--sleep-idle-seconds has no effect: only the server sleeps")
    if settings.process_priority:
        from slotwise.server.loading.machine import set_priority

        set_priority(settings.process_priority)
