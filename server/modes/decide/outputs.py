"""Results as the file that `decide` writes, and writing a file without risk to the user's own."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slotwise.server.errors import StartupError
from slotwise.server.tables.table import Table, written
from slotwise.server.tables.writing import unused_name, write_csv, write_json

Json = dict[str, Any]

MOST_UNFAMILIAR = 0.95  # a state above this is unlike the examples that were taught


def mark_sure(answers: Json, threshold: float) -> None:
    for answer in answers.values():
        likeliest = max(answer["probabilities"].values()) if "noul" not in answer else 0.5 + abs(answer["noul"] - 0.5)
        answer["sure"] = likeliest >= threshold and answer.get("unfamiliarity", 0) <= MOST_UNFAMILIAR


def answered_table(table: Table, questions: Json, results: list[Json]) -> bytes:
    """Each result is `{"answers": ...}`, as the API gives them, or `{"error": ...}`."""
    if table.kind != "csv":
        return write_json(table, [{unused_name(key, table): value for key, value in one.items()} for one in results])
    rows = [dict(_cells(questions, result.get("answers", {}))) for result in results]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [
        [*(row.get(column, "") for column in columns), result.get("error", "")]
        for row, result in zip(rows, results, strict=True)
    ]
    names = [f"{id}: {part}" if part else id for id, part, _ in columns]
    return write_csv(table, [*names, "error"], cells)


def _cells(questions: Json, answers: Json) -> Iterator[tuple[tuple[str, str, int], str | float]]:
    """A column goes by its question, its name and its place, since two levels may have the same words."""
    for id, answer in answers.items():
        for place, (part, value) in enumerate(_parts(questions[id], answer)):
            yield (id, part, place), value if isinstance(value, str) else round(value, 4)


def _parts(question: Json, answer: Json) -> Iterator[tuple[str, str | float]]:
    if question["type"] == "noul":
        yield from (("", "yes" if answer["noul"] >= 0.5 else "no"), ("p(yes)", answer["noul"]))
    else:
        probabilities, criteria = answer["probabilities"], question.get("criteria")
        words = {key: key for key in (criteria if isinstance(criteria, dict) else probabilities)}
        words |= {level: written(value) for level, value in answer.get("legend", {}).items()}
        yield "", answer.get("choice") or words[max(probabilities, key=probabilities.get)]
        yield from ((name, answer[name]) for name in ("score", "confidence") if name in answer)
        yield from ((f"p({name})", probabilities[key]) for key, name in words.items())
    if "unfamiliarity" in answer:
        yield "unfamiliarity", answer["unfamiliarity"]
    if "sure" in answer:
        yield "sure", "yes" if answer["sure"] else "no"


def check_output(output: Path, inputs: list[Path]) -> None:
    """Before the slow part, so that its work is not lost."""
    exists = os.path.exists(output)  # noqa: PTH110 (it never raises)
    if (exists and not output.is_file()) or not os.access(output.parent, os.W_OK):
        raise StartupError(f"--output {output}: expected a file in a folder that exists and can be written")
    if exists and any(os.path.exists(path) and output.samefile(path) for path in inputs):  # noqa: PTH110
        raise StartupError(f"--output {output} would overwrite an input")


def write_whole(path: Path, data: bytes) -> None:
    """Whatever stops the process, the file is either as it was or complete."""
    path = path.resolve()  # a link stays a link
    with tempfile.TemporaryDirectory(prefix=".slotwise-", dir=path.parent) as folder:
        draft = Path(folder, "output")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
