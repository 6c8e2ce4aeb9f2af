"""`slotwise calibrate`: fits a correction to one question from labelled examples."""

import asyncio
import io
import sys
from dataclasses import dataclass

from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import option
from slotwise.server.flags.table import Settings


# fmt: off
@dataclass(frozen=True)
class Flags(Settings):
    """Calibrating"""

    question: str = option("--question FILE", str, "",
        "the question as a request would hold it: a JSON file, or the JSON itself")
    examples: str = option("--examples FILE", str, "", "labelled examples, as CSV or JSON Lines")
    output: str = option("-o --output FILE", str, "calibration.json", "where to write the calibration")
    state_column: str = option("--state-column NAME", str, "", "the column or key that holds each example's state")
    label_column: str = option("--label-column NAME", str, "", "the column or key that holds each right answer")
# fmt: on


def main(settings: Flags) -> int:
    if not settings.question or not settings.examples:
        raise StartupError("calibrate needs --question and --examples; see slotwise calibrate --help")
    if settings.calibrations:
        raise StartupError("--calibration is for serving a calibration; name the new file with --output")
    from slotwise.server.modes.calibrate.session import calibrate  # slow to import, and --help has no need of it

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the report quotes the user's names
    asyncio.run(calibrate(settings))
    return 0
