"""`slotwise decide`: answers questions about one state, or about every row of a table."""

import asyncio
from dataclasses import dataclass

from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import option, switch
from slotwise.server.modes.decide.flags import AskingFlags, share


# fmt: off
@dataclass(frozen=True)
class Flags(AskingFlags):
    """Deciding"""

    questions: str = option("--questions --question FILE", str, "",
        "the questions as a request would hold them: a JSON file, or the JSON itself")
    state: str = option("--state TEXT", str, "", "one text to decide about (default: standard input)")
    input: str = option("-i --input FILE", str, "", "a CSV or JSON Lines file with a state in each row")
    output: str = option("-o --output FILE", str, "",
        "where to write the rows with their answers; - is standard output (default: NAME-decided, beside the input)")
    state_column: str = option("--state-column NAME", str, "", "the column or key that holds each row's state")
    threshold: float | None = option("--threshold P", share, None,
        "mark an answer as sure if it has this probability, and its state is like the examples that were taught")
    overwrite: bool = switch("--overwrite", False,
        "replace the output if it exists, and discard an unfinished run that cannot be resumed")
# fmt: on


def main(settings: Flags) -> int:
    if not settings.questions:
        raise StartupError("decide needs --questions; see slotwise decide --help")
    if settings.state and settings.input:
        raise StartupError("pass either --state or --input")
    table_flags: dict[str, object] = {"--output": settings.output, "--state-column": settings.state_column}
    table_flags |= {"--delimiter": settings.delimiter, "--header": settings.header, "--overwrite": settings.overwrite}
    for flag, value in table_flags.items():
        if value and not settings.input:
            raise StartupError(f"{flag} is for a table: name one with --input")
    from slotwise.server.modes.decide.session import decide_state, decide_table  # slow, and --help has no need of it

    asyncio.run(decide_table(settings) if settings.input else decide_state(settings))
    return 0
