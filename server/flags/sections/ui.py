"""The page at `/`."""

from dataclasses import dataclass
from pathlib import Path

from slotwise.server.flags.spec import option


def _folder(text: str) -> Path | None:
    if text and not Path(text).is_dir():
        raise ValueError("expected a folder that exists")
    return Path(text) if text else None


# fmt: off
@dataclass(frozen=True)
class UiFlags:
    """Web UI"""

    static_path: Path | None = option("--path DIR", _folder, None,
        "serve the files in this folder at / instead of the built-in page", "STATIC_PATH")
