"""From a pattern, which may match anywhere and look around, to an expression for the whole string."""

from itertools import groupby

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.budget import Budget
from slotwise.server.grammar.normal.pattern_syntax import Parser, PatternError
from slotwise.server.grammar.normal.regex import ANY, EMPTY, NOTHING, Regex

LONGEST_PATTERN = 20_000
_MOST_ASSERTIONS = 32  # lookaheads nest their expressions, which are then walked on the stack


def whole_string(pattern: str, budget: Budget) -> tuple[Regex, bool]:
    """The expression, and whether it is exact. If not, it matches more."""
    if len(pattern) > LONGEST_PATTERN:
        raise PatternError(f"longer than {LONGEST_PATTERN} characters")
    budget.spend(len(pattern))
    parsed, translator = Parser(pattern).parse(), _Translator(budget)
    at_start = translator.followed(parsed, ANY, True)
    later = translator.followed(parsed, ANY, False)
    if at_start == later:
        return regex.sequence(ANY, later), not translator.dropped
    return regex.either(at_start, regex.sequence(regex.CHARACTER, ANY, later)), not translator.dropped


class _Translator:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._looks = 0
        self.dropped = 0  # assertions that were taken to hold

    def followed(self, part: Regex, rest: Regex, at_start: bool | None) -> Regex:
        """`part` and then `rest`, up to the end of the string. `at_start` is None where that depends on the text."""
        self._budget.spend(1 + (len(part.text) + len(rest.text)) // 64)
        if part.plain:
            return regex.sequence(part, rest)
        match part.operator:
            case "sequence":
                return self._sequence(part.parts, rest, at_start)
            case "either":
                return regex.either(*(self.followed(option, rest, at_start) for option in part.parts))
            case "repeat" if part.counts == (0, 1):
                return regex.either(rest, self.followed(part.parts[0], rest, at_start))
            case "start" if at_start is not None:
                return rest if at_start else NOTHING
            case "end":
                return EMPTY if rest.nullable else NOTHING
            case "ahead" | "not ahead" if self._looks < _MOST_ASSERTIONS:
                self._looks += 1
                dropped, ahead = self.dropped, self.followed(part.parts[0], ANY, at_start)
                if part.operator == "ahead":
                    return regex.both(ahead, rest)
                return regex.both(regex.complement(ahead), rest) if dropped == self.dropped else rest
        self.dropped += 1
        return regex.sequence(_without_assertions(part), rest)

    def _sequence(self, parts: tuple[Regex, ...], rest: Regex, at_start: bool | None) -> Regex:
        placed = []
        for plain, run in groupby(parts, lambda part: part.plain):
            for part in [regex.sequence(*run)] if plain else run:
                if part.operator == "start" and at_start is False:
                    return NOTHING
                placed.append((part, at_start))
                if not part.nullable:
                    at_start = False
                elif at_start and _without_assertions(part) is not EMPTY:
                    at_start = None
        for part, at_start in reversed(placed):
            rest = self.followed(part, rest, at_start)
        return rest


def _without_assertions(part: Regex) -> Regex:
    if part.plain:
        return part
    if part.operator == "repeat":
        return regex.repeat(_without_assertions(part.parts[0]), *part.counts)
    join = {"sequence": regex.sequence, "either": regex.either}.get(part.operator)
    return join(*map(_without_assertions, part.parts)) if join else EMPTY
