"""The flags that `decide` and `calibrate` share."""

from dataclasses import dataclass

from slotwise.server.flags.spec import number, option
from slotwise.server.flags.table import Settings
from slotwise.server.tables.table import parse_delimiter, parse_header


def share(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise ValueError("expected a number from 0 to 1, such as 0.9")
    return value


# fmt: off
@dataclass(frozen=True)
class AskingFlags(Settings):
    """Tables, and using a running server"""

    delimiter: str | None = option("--delimiter NAME", parse_delimiter, None,
        "what separates a CSV file's cells: comma, semicolon, tab, bar, or none for one column", kw_only=True)
    header: int | None = option("--header LINE", parse_header, None,
        "the line that names a CSV file's columns, counted from 1, or none", kw_only=True)
    server: str = option("--server URL", str, "",
        "use this running server, and load no model; --api-key is then the key to send, and -m a router's model",
        kw_only=True)
# fmt: on
