"""Teaches the examples to the model, reports how well it has learned them, and writes the calibration."""

import re
from pathlib import Path

import numpy as np

from slotwise.server.decisions.questions import Question
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.models.cache import expanded
from slotwise.server.modes.calibrate import Flags
from slotwise.server.modes.calibrate.examples import Examples, read_examples, read_kept_examples, read_question
from slotwise.server.modes.calibrate.report import Results, full_report
from slotwise.server.modes.decide.client import Client, Json, connect
from slotwise.server.modes.decide.inputs import UNNAMED
from slotwise.server.modes.decide.outputs import check_output, write_whole
from slotwise.server.modes.decide.progress import showing_progress
from slotwise.server.tables.table import Layout, written
from slotwise.server.tasks.decide.calibration import keys_of

_FEWEST_EXAMPLES = 10
_AT_ONCE = 16


async def calibrate(settings: Flags) -> None:
    source, output = expanded(settings.examples), expanded(settings.output)
    question, examples = _read(settings, source)
    _check_examples(source, examples, keys_of(question))
    check_output(output, [source, expanded(settings.question), expanded(settings.model)])
    async with connect(settings) as client:
        lesson, places = await _teach(client, question, examples, source)
        report = await client.get(f"v1/lessons/{lesson}/report")
        calibration = await client.download(f"v1/lessons/{lesson}/calibration")
    try:
        write_whole(output, calibration)
    except OSError as error:
        raise StartupError(f"cannot write {output}: {error.strerror}") from None
    if earlier := len(report["examples"]) - len(places):
        print(f"The server already had {earlier} other examples of this question. The report and the file hold them.\n")
    print(full_report(_results(question, report, places), settings.precision))
    blend = ", ".join(f"{name.replace('_', ' ')} {weight:.2f}" for name, weight in report["weights"].items())
    print(f"\nWeights of the blend: {blend}")
    if settings.server:
        print(f"{settings.server} now answers this key with what it was taught.")
    print(f"Wrote {output}. Serve it with --calibration {output}")


def _read(settings: Flags, source: Path) -> tuple[Question, Examples]:
    question = read_question(settings.question) if settings.question else None
    if kept := read_kept_examples(source, question):
        if settings.state_column or settings.label_column or (settings.delimiter, settings.header) != (None, None):
            raise StartupError(f"{source} is a calibration, which has no columns, delimiter or header to choose")
        return kept
    if question is None:
        raise StartupError("calibrate needs --question, unless --examples is a calibration file")
    layout = Layout(settings.delimiter, settings.header)
    return question, read_examples(source, question, settings.state_column, settings.label_column, layout)


def _check_examples(source: Path, examples: Examples, keys: list[str]) -> None:
    by_state = {written(example.state): example for example in examples.labelled}  # the last of each is taught
    count, seen = len(by_state), {example.label for example in by_state.values()}
    if count < _FEWEST_EXAMPLES:
        what = "labelled examples" if count == len(examples.labelled) else "different states"
        raise StartupError(f"{source}: {count} {what} are too few; give {_FEWEST_EXAMPLES}, or better 100")
    if len(seen) == 1:
        raise StartupError(f"{source}: every example has the label {seen.pop()!r}")
    print(f"{count} examples: states from {examples.state_column!r}, labels from {examples.label_column!r}")
    if examples.skipped:
        print(f"Skipped {len(examples.skipped)} without a state or a label, on lines {_listed(examples.skipped)}")
    if repeats := len(examples.labelled) - count:
        print(f"Skipped {repeats} whose state comes again later")
    if overruled := [one.line for one in examples.labelled if one.label != by_state[written(one.state)].label]:
        print(f"A later row gives another label to the state on lines {_listed(overruled)}")
    if unseen := [key for key in keys if key not in seen]:
        print(f"No example is labelled {', '.join(unseen)}, so the report cannot show how well that answer is found")
    print(flush=True)


def _listed(lines: list[int]) -> str:
    return ", ".join(map(str, lines[:10])) + ", ..." * (len(lines) > 10)


async def _teach(client: Client, question: Question, examples: Examples, source: Path) -> tuple[str, dict[str, str]]:
    """The lesson's id, and each example's place in the file by its id."""
    asked = {"type": question.kind, "instructions": question.instructions, "criteria": question.criteria}
    body: Json = {"question": asked, "fit": False} | ({} if question.id == UNNAMED else {"name": question.id})
    places: dict[str, str] = {}
    with showing_progress("Reading", len(examples.labelled)) as advance:
        for start in range(0, len(examples.labelled), _AT_ONCE):
            group = examples.labelled[start : start + _AT_ONCE]
            body["examples"] = [{"state": example.state, "label": example.label} for example in group]
            try:
                lesson = await client.post("v1/lessons", body)
            except RequestError as error:
                if not (at := re.match(r"examples\.(\d+)\.\w+", str(error.details["param"]))):
                    raise
                problem = str(error).removeprefix(f"{at[0]}: ")
                raise StartupError(f"{source}, {examples.unit} {group[int(at[1])].line}: {problem}") from None
            places |= {id: f"{examples.unit} {one.line}" for id, one in zip(lesson["added"], group, strict=True)}
            advance(len(group))
    return lesson["id"], places


def _results(question: Question, report: Json, places: dict[str, str]) -> Results:
    keys, rows = report["keys"], report["examples"]
    words = {"false": "no", "true": "yes"} if question.kind == "noul" else {}
    if question.kind == "score":
        words = {str(level): written(text) or str(level) for level, text in enumerate(question.criteria)}
    has_before = all(row["before"] for row in rows)
    return Results(
        options=[words.get(key, key) for key in keys],
        places=[places.get(row["id"], f"example {row['id']} on the server") for row in rows],
        states=[row["state"] for row in rows],
        labels=np.array([keys.index(row["label"]) for row in rows]),
        before=np.array([row["before"] for row in rows]) if has_before else None,
        after=np.array([row["after"] for row in rows]),
        unfamiliarity=np.array([row.get("unfamiliarity") or 0 for row in rows]),
    )
