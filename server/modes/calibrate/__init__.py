"""`slotwise calibrate`: teaches the model one question from labelled examples."""

import asyncio
import io
import sys
from dataclasses import dataclass

from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import option
from slotwise.server.modes.decide.flags import AskingFlags, share


# fmt: off
@dataclass(frozen=True)
class Flags(AskingFlags):
    """Calibrating"""

    question: str = option("--question FILE", str, "",
        "the question as a request would hold it: a JSON file, or the JSON itself")
    examples: str = option("--examples FILE", str, "",
        "labelled examples, as CSV or JSON Lines; or a calibration file, to fit its examples to another model")
    output: str = option("-o --output FILE", str, "calibration.json", "where to write the calibration")
    state_column: str = option("--state-column NAME", str, "", "the column or key that holds each example's state")
    label_column: str = option("--label-column NAME", str, "", "the column or key that holds each right answer")
    precision: float = option("--precision P", share, 0.95,
        "propose a threshold above which this share of the answers is right", kw_only=True)
# fmt: on


def main(settings: Flags) -> int:
    if not settings.examples:
        raise StartupError("calibrate needs --question and --examples; see slotwise calibrate --help")
    if settings.calibrations:
        raise StartupError("--calibration is for serving a calibration; name the new file with --output")
    if settings.lessons:
        raise StartupError("--lessons is for a server; to teach one that is running, pass --server")
    from slotwise.server.modes.calibrate.session import calibrate  # slow to import, and --help has no need of it

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the report quotes the user's names
    asyncio.run(calibrate(settings))
    return 0
