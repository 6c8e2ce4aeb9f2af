"""Every API key's lessons, in SQLite. A router's models share one file. All methods block."""

import contextlib
import secrets
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import orjson

from slotwise.server.decisions.questions import Question
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.tasks.decide.lesson import MAX_EXAMPLES, Example, Features, Json, Lesson, lesson_id

MAX_LESSONS = 100  # these three are for one API key
MAX_EXAMPLES_IN_ALL = 20_000
MAX_TEXT_BYTES = 64 << 20

_APPLICATION, _VERSION = int.from_bytes(b"swls"), 1
_BUSY_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS lessons (owner, id, name, revision, question, PRIMARY KEY (owner, id));
CREATE TABLE IF NOT EXISTS examples (owner, lesson, id, label, state, PRIMARY KEY (owner, lesson, id),
    FOREIGN KEY (owner, lesson) REFERENCES lessons ON DELETE CASCADE);
CREATE TABLE IF NOT EXISTS features (owner, lesson, state, reader, source, vector,
    PRIMARY KEY (owner, lesson, state, reader, source),
    FOREIGN KEY (owner, lesson) REFERENCES lessons ON DELETE CASCADE);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class LessonStore:
    """Features are kept by the id of their state, and by their `reader`: the model and prompts that gave them."""

    def __init__(self, path: str = "") -> None:
        """With no path, the lessons last as long as this object."""
        self._lock = threading.Lock()
        try:
            self._open(path and Path(path).expanduser().absolute())
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"--lessons {path}: {getattr(error, 'strerror', error)}") from None

    def _open(self, path: Path | str) -> None:
        if isinstance(path, Path) and not path.exists():
            path.touch(0o600)
        self._database = database = sqlite3.connect(path, _BUSY_SECONDS, check_same_thread=False)
        weakref.finalize(self, database.close)
        about = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = database.execute(about).fetchone()
        if tables and application != _APPLICATION:
            raise sqlite3.DatabaseError("it is another program's database")
        if tables and version != _VERSION:
            raise sqlite3.DatabaseError(f"its version is {version}, and this slotwise reads {_VERSION}")
        database.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;" + _SCHEMA * (not tables))

    @contextlib.contextmanager
    def _transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database as database:
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield database
        except sqlite3.Error as error:
            raise RequestError(f"the lessons cannot be read or saved: {error}", 503, "unavailable_error") from None

    def index(self, owner: str) -> dict[str, tuple[str, int]]:
        """Each lesson's name and revision, by id. Every decision asks for this."""
        with self._transaction() as database:
            rows = database.execute("SELECT id, name, revision FROM lessons WHERE owner = ?", (owner,))
            return {id: (name, revision) for id, name, revision in rows}

    def listing(self, owner: str) -> list[Json]:
        with self._transaction() as database:
            return [lesson.as_json() for lesson in _lessons(database, owner)]

    def load(self, owner: str, id: str) -> tuple[Lesson, list[Example]] | None:
        with self._transaction() as database:
            found = _lessons(database, owner, id)
            select = "SELECT state, label FROM examples WHERE owner = ? AND lesson = ? ORDER BY rowid"
            rows = database.execute(select, (owner, id)).fetchall()
        return (found[0], [Example(orjson.loads(state), label) for state, label in rows]) if found else None

    def add(self, owner: str, question: Question, examples: Sequence[Example], trial: bool = False) -> Lesson:
        """All or nothing. A `trial` only checks the limits."""
        id, wording = lesson_id(question), orjson.dumps([question.kind, question.instructions, question.criteria])
        rows = [(owner, id, example.id, example.label, orjson.dumps(example.state)) for example in examples]
        with self._transaction(writes=True) as database:
            database.execute(
                "INSERT INTO lessons VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, id) DO UPDATE "
                "SET revision = excluded.revision, name = coalesce(nullif(excluded.name, ''), name)",
                (owner, id, question.id, _new_revision(), wording),
            )
            database.executemany("INSERT OR REPLACE INTO examples VALUES (?, ?, ?, ?, ?)", rows)
            [lesson] = _lessons(database, owner, id)
            _check_limits(database, owner, lesson)
            if trial:
                database.rollback()
        return lesson

    def remove(self, owner: str, id: str, example: str | None = None) -> bool:
        """Whether it was there. A lesson goes with its last example."""
        names = {"owner": owner, "id": id, "example": example, "revision": _new_revision()}
        of_lesson, lesson = "owner = :owner AND lesson = :id", "owner = :owner AND id = :id"
        with self._transaction(writes=True) as database:
            chosen = f"{of_lesson} AND (:example IS NULL OR id = :example)"
            if not database.execute(f"DELETE FROM examples WHERE {chosen}", names).rowcount:
                return False
            database.execute(f"DELETE FROM features WHERE {of_lesson} AND state = :example", names)
            database.execute(f"UPDATE lessons SET revision = :revision WHERE {lesson}", names)
            is_empty = f"NOT EXISTS (SELECT 1 FROM examples WHERE {of_lesson})"
            database.execute(f"DELETE FROM lessons WHERE {lesson} AND {is_empty}", names)
        return True

    def features(self, owner: str, id: str, reader: str) -> dict[str, Features]:
        found: dict[str, Features] = defaultdict(dict)
        select = "SELECT state, source, vector FROM features WHERE owner = ? AND lesson = ? AND reader = ?"
        with self._transaction() as database:
            for state, source, vector in database.execute(select, (owner, id, reader)):
                found[state][source] = np.frombuffer(vector, "<f2")
        return dict(found)

    def save_features(self, owner: str, id: str, reader: str, features: Mapping[str, Features]) -> None:
        """Does nothing if the lesson has been removed meanwhile."""
        rows = (
            (state, reader, source, vector.astype("<f2").tobytes(), owner, id)
            for state, vectors in features.items()
            for source, vector in vectors.items()
        )
        insert = "INSERT OR REPLACE INTO features SELECT owner, id, ?, ?, ?, ? FROM lessons WHERE owner = ? AND id = ?"
        with self._transaction(writes=True) as database:
            database.executemany(insert, rows)


def _new_revision() -> int:
    """Not a counter, which would repeat itself for a lesson that is removed and taught again."""
    return secrets.randbits(48) + 1


def _lessons(database: sqlite3.Connection, owner: str, id: str | None = None) -> list[Lesson]:
    rows = database.execute(
        "SELECT name, question, (SELECT count(*) FROM examples WHERE owner = :owner AND lesson = lessons.id), revision "
        "FROM lessons WHERE owner = :owner AND (:id IS NULL OR id = :id) ORDER BY rowid",
        {"owner": owner, "id": id},
    )
    return [Lesson(Question(name, *orjson.loads(wording)), count, revision) for name, wording, count, revision in rows]


def _check_limits(database: sqlite3.Connection, owner: str, lesson: Lesson) -> None:
    totals = "SELECT count(*), sum(length({})) FROM {} WHERE owner = ?"
    lessons, wordings = database.execute(totals.format("question", "lessons"), (owner,)).fetchone()
    examples, states = database.execute(totals.format("state", "examples"), (owner,)).fetchone()
    for amount, limit, what in (
        (lesson.count, MAX_EXAMPLES, "examples in this lesson"),
        (lessons, MAX_LESSONS, "lessons"),
        (examples, MAX_EXAMPLES_IN_ALL, "examples in all lessons"),
        (wordings + states, MAX_TEXT_BYTES, "bytes of text in all lessons"),
    ):
        if amount > limit:
            raise RequestError(f"that would make {amount:,} {what}, and the limit is {limit:,}: remove some first")
