"""The answers of an unfinished run, kept beside its output so that the run can resume after any kind of stop.

The file is JSON Lines. Its first line says which input, questions and model the answers belong to. Each later line is
`[row, result]`, written as soon as the result is known.
"""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from slotwise.server.errors import StartupError

FORMAT = "slotwise-decide-journal"
VERSION = 1
_OPENING = json.dumps({"format": FORMAT}).encode()[:-1]
_CHANGES = {
    "version": "by another version of slotwise",
    "input": "on another input, or on the same one before it changed",
    "questions": "with other questions",
    "model": "with another model, or before the model was taught something",
}


class Journal:
    def __init__(self, path: Path | None = None, file: BinaryIO | None = None) -> None:
        """Without a file, it keeps the results only in memory."""
        self.results: dict[int, dict[str, Any]] = {}  # by the index of the row
        self._path, self._file = path, file
        self._run: dict[str, Any] = {}
        if file:
            self._read(file)

    def _read(self, file: BinaryIO) -> None:
        file.seek(0)
        if not _OPENING.startswith(file.read(len(_OPENING))):
            raise StartupError(f"{self._path} is in the way, and is not from slotwise decide; choose another --output")
        file.seek(whole := 0)
        with contextlib.suppress(ValueError, TypeError):  # the last line may have been cut short
            for line in file:
                if not line.endswith(b"\n"):
                    break
                if whole:
                    row, result = json.loads(line)
                    self.results[row] = result
                else:
                    self._run = json.loads(line)
                whole += len(line)
        self._whole_bytes = whole

    def check(self, overwrite: bool, **run: str) -> None:
        """Make sure that the kept results belong to this run. With `overwrite`, forget them if not."""
        for name, value in ({"version": VERSION} | run).items():
            if self.results and self._run.get(name) != value:
                if not overwrite:
                    raise StartupError(
                        f"{self._path} holds {len(self.results)} answers from a run {_CHANGES[name]}; "
                        "choose another --output to keep them, or pass --overwrite to discard them"
                    )
                self.results = {}

    def begin(self, **run: str) -> None:
        if self._file:
            self._file.truncate(self._whole_bytes if self.results else 0)
            if not self.results:
                self._append({"format": FORMAT, "version": VERSION, **run})

    def add(self, row: int, result: dict[str, Any]) -> None:
        self.results[row] = result
        self._append([row, result])

    def _append(self, value: Any) -> None:
        if self._file:
            self._file.write(json.dumps(value).encode() + b"\n")
            self._file.flush()


@contextlib.contextmanager
def open_journal(output: Path | None) -> Iterator[Journal]:
    """Its file is deleted when the block ends well, or if it holds no answer."""
    if output is None:
        yield Journal()
        return
    path = output.with_name(f"{output.name}.partial")
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the system lets go of it when the process dies
        except BlockingIOError:
            raise StartupError(f"another slotwise decide is writing {output}") from None
        journal = Journal(path, file)
        try:
            yield journal
        except BaseException:
            file.seek(0)
            if not (file.readline() and file.readline()):
                path.unlink()
            raise
        path.unlink()
