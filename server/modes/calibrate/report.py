"""What teaching changed, for the terminal. "After" is always held out: from a fit that did not see the row."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from slotwise.server.modes.calibrate.statistics import Threshold, interval, lowest_threshold, thresholds
from slotwise.server.modes.decide.outputs import MOST_UNFAMILIAR
from slotwise.server.tables.table import written
from slotwise.server.tasks.decide.correction import Labels, Matrix, calibration_error, reliability

_BAR = 20
_ENOUGH_ROWS = 100
_ENOUGH_OF_A_LABEL = 5
_LARGEST_GRID = 12  # options; more would not fit a terminal
_LISTED = 10


@dataclass(frozen=True, slots=True)
class Results:
    """The examples in rows, and the options in columns."""

    options: list[str]
    places: list[str]  # where the user will find each example
    states: list[Any]
    labels: Labels
    before: Matrix | None  # the untaught answers, if there are any
    after: Matrix
    unfamiliarity: Matrix


def full_report(results: Results, precision: float) -> str:
    parts = [report(results.before, results.after, results.labels), _warnings(results)]
    parts += [_threshold(results, precision), _confusions(results), _worst_rows(results)]
    return "\n\n".join(part for part in parts if part)


def report(before: Matrix | None, after: Matrix, labels: Labels) -> str:
    """Accuracy, calibration error and a reliability plot."""
    stages = {"after": after} if before is None else {"before": before, "after": after}
    rights = [int((probabilities.argmax(axis=1) == labels).sum()) for probabilities in stages.values()]
    rows = {
        "": [title.replace("after", "after (held out)") for title in stages],
        "accuracy": [f"{right / len(labels):.2f}" for right in rights],
        "  95% interval": [_interval(right, len(labels)) for right in rights],
        "calibration error": [f"{calibration_error(probabilities, labels):.3f}" for probabilities in stages.values()],
    }
    lines = [f"{name:<19}" + "".join(f"{cell:<16}" for cell in cells).rstrip() for name, cells in rows.items()]
    lines.append("\nHow often the answer was right (#), against the probability it was given (|)")
    for title, probabilities in stages.items():
        lines.append(f"\n{title:<10}rows  {'0':<{_BAR}}1  right")
        for bin in reliability(probabilities, labels):
            bar = list(("#" * round(bin.accuracy * _BAR)).ljust(_BAR + 1, "."))
            bar[round(bin.confidence * _BAR)] = "|"
            lines.append(f"{bin.low:.1f}-{bin.high:.1f}{bin.rows:>7}  {''.join(bar)}   {bin.accuracy:.2f}")
    return "\n".join(lines)


def _interval(right: int, rows: int) -> str:
    return "{:.2f} to {:.2f}".format(*interval(right, rows))


def _warnings(results: Results) -> str:
    rows, lines = len(results.labels), []
    if rows < _ENOUGH_ROWS:
        low, _ = interval(int((results.after.argmax(axis=1) == results.labels).sum()), rows)
        lines.append(
            f"Warning: {rows} rows are too few to measure well. The true accuracy may be as low as {low:.2f}, and "
            f"lower if new rows differ from these. Label {_ENOUGH_ROWS} or more."
        )
    counts = np.bincount(results.labels, minlength=len(results.options))
    if counts.max() >= (results.after.argmax(axis=1) == results.labels).sum():
        commonest = _shown(results.options[counts.argmax()])
        lines.append(f"Warning: always answering {commonest} would do as well, with {counts.max() / rows:.2f}.")
    if rare := [f"{_shown(results.options[at])} ({counts[at]})" for at in np.flatnonzero(counts < _ENOUGH_OF_A_LABEL)]:
        listed = ", ".join(rare[:_LISTED]) + f" and {len(rare) - _LISTED} more" * (len(rare) > _LISTED)
        lines.append(f"Warning: fewer than {_ENOUGH_OF_A_LABEL} examples of {listed}.")
    return "\n".join(textwrap.fill(line, 110) for line in lines)


def _threshold(results: Results, precision: float) -> str:
    familiar = results.unfamiliarity <= MOST_UNFAMILIAR
    right = results.after.argmax(axis=1) == results.labels
    candidates = thresholds(results.after.max(axis=1)[familiar], right[familiar])
    proposed, assured = (lowest_threshold(candidates, precision, assured) for assured in (False, True))

    def row(title: str, one: Threshold) -> str:
        coverage = f"{one.answered / len(right):.2f} ({one.answered} of {len(right)})"
        seen = f"{one.right / one.answered:.2f} ({_interval(one.right, one.answered)})"
        return f"{title:<10}{one.probability:<11.2f}{coverage:<22}{seen}"

    heading = f"{'':<10}{'threshold':<11}{'coverage':<22}precision (95% interval)"
    if proposed is None:
        best = max(candidates, key=lambda one: one.right / one.answered, default=None)
        return "\n".join(
            [f"No threshold gives a precision of {precision:g}", *([heading, row("best", best)] if best else [])]
        )
    lines = [f"For a precision of {precision:g}, use slotwise decide --threshold {proposed.probability:.2f}", heading]
    lines.append(row("proposed", proposed))
    lines.append(row("cautious", assured) if assured else "These rows are too few to show that new ones will reach it.")
    if not familiar.all():
        lines.append(f"Rows with an unfamiliarity over {MOST_UNFAMILIAR} count as not sure: {(~familiar).sum()} here.")
    return "\n".join(lines)


def _confusions(results: Results) -> str:
    pairs = Counter(zip(results.labels.tolist(), results.after.argmax(axis=1).tolist(), strict=True))
    names = [_shown(option, 32) for option in results.options]
    if len(names) > _LARGEST_GRID:
        wrong = [(count, label, answer) for (label, answer), count in pairs.most_common() if label != answer]
        lines = [f"{count:>5}  {names[label]} was answered {names[answer]}" for count, label, answer in wrong]
        return "\n".join(["Confusion: the commonest mistakes", *lines[:_LISTED]]) if lines else ""
    width, places = max(map(len, names)), range(len(names))
    lines = ["Confusion: labels down, answers across", " " * (width + 3) + "".join(f"{at + 1:>6}" for at in places)]
    for label, name in enumerate(names):
        lines.append(f"{label + 1:>2} {name:<{width}}" + "".join(f"{pairs[label, at] or '.':>6}" for at in places))
    return "\n".join(lines)


def _worst_rows(results: Results) -> str:
    answers = results.after.argmax(axis=1)
    of_label = results.after[np.arange(len(answers)), results.labels]
    lines = []
    for row in [row for row in np.argsort(of_label) if answers[row] != results.labels[row]][:_LISTED]:
        label, answer = (_shown(results.options[at]) for at in (results.labels[row], answers[row]))
        lines.append(f"{results.places[row]}: labelled {label}, answered {answer} ({results.after[row].max():.2f})")
        lines.append(f"    {_shown(results.states[row], 100)}")
    return "\n".join(["Worst rows: check their labels", *lines]) if lines else ""


def _shown(value: Any, width: int = 40) -> str:
    """On one line, with nothing that could steer the terminal."""
    text = "".join(mark if mark.isprintable() else "?" for mark in " ".join(written(value).split()))
    return text if len(text) <= width else f"{text[: width - 3]}..."
