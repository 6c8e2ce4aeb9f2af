"""Asks the question about every example, fits the correction, and writes it."""

import asyncio
import os
import sys
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from slotwise.server.decisions.questions import Query, Question
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.modes.calibrate import Flags
from slotwise.server.modes.calibrate.examples import Example, Examples, read_examples, read_question
from slotwise.server.modes.calibrate.report import report
from slotwise.server.runtime import open_runtime
from slotwise.server.tasks.decide import correction
from slotwise.server.tasks.decide.calibration import Calibration, keys_of
from slotwise.server.tasks.decide.service import Decisions
from slotwise.slots.errors import Unservable

_FEWEST_EXAMPLES = 2 * correction.FOLDS
_AT_ONCE = 8


async def calibrate(settings: Flags) -> None:
    question, source, output = read_question(settings.question), Path(settings.examples), Path(settings.output)
    examples = read_examples(source, question, settings.state_column, settings.label_column)
    keys = keys_of(question)
    _check_examples(source, examples, keys)
    _check_output(output, [source, Path(settings.question)])
    async with open_runtime(settings) as runtime:
        decisions = runtime.service(Decisions)
        answers = await _ask(decisions, question, examples.labelled, source)
        model, fingerprint = runtime.name, decisions.fingerprint
    before = np.array([[answer[key] for key in keys] for answer in answers])
    labels = np.array([keys.index(example.label) for example in examples.labelled])
    print(report(before, correction.held_out(before, labels), labels))
    try:
        method = decisions.method_of(question)
        Calibration(model, fingerprint, method, question, keys, correction.fit(before, labels)).write(output)
    except OSError as error:
        raise StartupError(f"cannot write {output}: {error.strerror}") from None
    print(f"\nWrote {output}. Serve it with --calibration {output}")


def _check_examples(source: Path, examples: Examples, keys: list[str]) -> None:
    count, seen = len(examples.labelled), {example.label for example in examples.labelled}
    if count < _FEWEST_EXAMPLES:
        raise StartupError(f"{source}: {count} labelled examples are too few; give {_FEWEST_EXAMPLES}, or better 100")
    if len(seen) == 1:
        raise StartupError(f"{source}: every example has the label {seen.pop()!r}")
    print(f"{count} examples: states from {examples.state_column!r}, labels from {examples.label_column!r}")
    if skipped := examples.skipped:
        lines = ", ".join(map(str, skipped[:10])) + ", ..." * (len(skipped) > 10)
        print(f"Skipped {len(skipped)} without a state or a label, on lines {lines}")
    if unseen := [key for key in keys if key not in seen]:
        print(f"No example is labelled {', '.join(unseen)}: the correction will make that answer rare")
    print(flush=True)


def _check_output(output: Path, inputs: list[Path]) -> None:
    """Before the slow part, so that its work is not lost."""
    if os.path.isdir(output) or not os.access(output.parent, os.W_OK):  # noqa: PTH112 (it never raises)
        raise StartupError(f"--output {output}: expected a file in a folder that exists and can be written")
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise StartupError(f"--output {output} would overwrite an input")


async def _ask(
    decisions: Decisions, question: Question, examples: list[Example], source: Path
) -> list[dict[str, float]]:
    async def ask(example: Example) -> dict[str, float]:
        try:
            verdict = await decisions.decide(Query(example.state, [question]))
        except (RequestError, Unservable) as error:
            about_example = isinstance(error, Unservable) or "n_ctx" in error.details
            raise StartupError(f"{source}, line {example.line}: {error}" if about_example else str(error)) from None
        return verdict.answers[question.id].probabilities

    answers = []
    starts = range(0, len(examples), _AT_ONCE)
    for start in track(starts, "Asking", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()):
        # Every request must have ended before an error closes the model.
        group = await asyncio.gather(*map(ask, examples[start : start + _AT_ONCE]), return_exceptions=True)
        for answer in group:
            if isinstance(answer, BaseException):
                raise answer
            answers.append(answer)
    return answers
