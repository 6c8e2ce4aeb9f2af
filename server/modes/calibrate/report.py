"""What a calibration changed, for the terminal."""

import math

from slotwise.server.tasks.decide.correction import FOLDS, Labels, Matrix, accuracy, calibration_error, reliability

_BAR = 20


def report(before: Matrix, after: Matrix, labels: Labels) -> str:
    lines = [f"{'':<19}{'before':<14}after (held out, {FOLDS} folds)"]
    lines.append(f"{'accuracy':<19}{_accuracy(before, labels):<14}{_accuracy(after, labels)}")
    errors = [calibration_error(probabilities, labels) for probabilities in (before, after)]
    lines.append(f"{'calibration error':<19}{errors[0]:<14.3f}{errors[1]:.3f}")
    lines.append("\nHow often the answer was right (#), against the probability it was given (|)")
    for title, probabilities in (("before", before), ("after", after)):
        lines.append(f"\n{title:<10}rows  {'0':<{_BAR}}1  right")
        for bin in reliability(probabilities, labels):
            bar = list(("#" * round(bin.accuracy * _BAR)).ljust(_BAR + 1, "."))
            bar[round(bin.confidence * _BAR)] = "|"
            lines.append(f"{bin.low:.1f}-{bin.high:.1f}{bin.rows:>7}  {''.join(bar)}   {bin.accuracy:.2f}")
    return "\n".join(lines)


def _accuracy(probabilities: Matrix, labels: Labels) -> str:
    share = accuracy(probabilities, labels)
    return f"{share:.2f} +-{math.sqrt(share * (1 - share) / len(labels)):.2f}"
