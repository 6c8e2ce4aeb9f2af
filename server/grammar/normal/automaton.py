"""Answers questions about regular expressions by Brzozowski's derivatives, which never backtrack."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.budget import Budget, ExhaustedError
from slotwise.server.grammar.normal.regex import ANY, EMPTY, NOTHING, Regex

_MOST_STATES = 200
_LONGEST_TEXT = 20_000


class Automaton:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._share = budget
        self._derivatives: dict[tuple[str, int], Regex] = {}
        self._empty: dict[Regex, bool] = {}
        self._plain: dict[Regex, tuple[Regex, bool]] = {}

    def matches(self, expression: Regex, text: str) -> bool:
        """Raises ExhaustedError if that cannot be told."""
        self._share = self._budget.share()
        self._share.spend(1 + len(text) // 4)
        for character in text:
            if expression is ANY or expression is NOTHING:
                break
            expression = self._after(expression, ord(character))
        return expression.nullable

    def is_empty(self, expression: Regex) -> bool:
        """True only if it is certain that nothing matches."""
        if expression not in self._empty:
            try:
                self._empty[expression] = not any(state.nullable for state, _ in self._explore(expression))
            except ExhaustedError:
                self._empty[expression] = False
        return self._empty[expression]

    def plain(self, expression: Regex) -> tuple[Regex, bool]:
        """The same without intersections and complements, and whether it is exact. If not, it matches more."""
        if expression.plain:
            return expression, True
        if expression not in self._plain:
            if expression.operator in ("sequence", "either"):
                parts, exact = zip(*map(self.plain, expression.parts), strict=True)
                join = regex.sequence if expression.operator == "sequence" else regex.either
                self._plain[expression] = join(*parts), all(exact)
            else:
                try:
                    self._plain[expression] = self._rebuilt(expression), True
                except ExhaustedError:
                    kept = [part for part in expression.parts if expression.operator == "both"]
                    kept = [part for part in kept if part.operator != "complement"]
                    self._plain[expression] = self.plain(max(kept, key=lambda p: len(p.text), default=ANY))[0], False
        return self._plain[expression]

    def _after(self, expression: Regex, point: int) -> Regex:
        if expression.operator == "set":
            return EMPTY if any(low <= point <= high for low, high in expression.ranges) else NOTHING
        key = (expression.text, point)
        if key not in self._derivatives:
            self._share.spend(1 + len(expression.parts) // 4 + len(expression.text) // 512)
            self._derivatives[key] = self._derive(expression, point)
        return self._derivatives[key]

    def _derive(self, expression: Regex, point: int) -> Regex:
        parts = expression.parts
        match expression.operator:
            case "sequence":
                options = []
                for index, part in enumerate(parts):
                    if (first := self._after(part, point)) is not NOTHING:
                        self._share.spend(1 + len(parts) // 8)
                        options.append(regex.sequence(first, *parts[index + 1 :]))
                    if not part.nullable:
                        break
                return regex.either(*options)
            case "either":
                return regex.either(*(self._after(part, point) for part in parts))
            case "both":
                return regex.both(*(self._after(part, point) for part in parts))
            case "complement":
                return regex.complement(self._after(parts[0], point))
            case "repeat":
                fewest, most = expression.counts
                rest = regex.repeat(parts[0], max(fewest - 1, 0), most and most - 1)
                return regex.sequence(self._after(parts[0], point), rest)
        raise ExhaustedError  # a Unicode property, whose characters only llguidance knows

    def _alphabet(self, expression: Regex) -> list[list[tuple[int, int]]]:
        """Groups of characters that the expression cannot tell apart."""
        sets, pending = {regex.CHARACTER}, [expression]
        while pending:
            self._share.spend(1)
            if (part := pending.pop()).operator == "set":
                sets.add(part)
            pending += part.parts
        edges: dict[int, int] = defaultdict(int)
        for bit, part in enumerate(sets):
            for low, high in part.ranges:
                edges[low] ^= 1 << bit
                edges[high + 1] ^= 1 << bit
        groups, inside, points = defaultdict(list), 0, sorted(edges)
        for low, end in pairwise(points):
            if inside := inside ^ edges[low]:
                groups[inside].append((low, end - 1))
        return list(groups.values())

    def _explore(self, start: Regex) -> Iterator[tuple[Regex, dict[Regex, list[tuple[int, int]]]]]:
        """Each state with its moves, those that seem nearest to a match first."""
        self._share = self._budget.share()
        alphabet, seen, pending = self._alphabet(start), {start}, [start]
        while pending:
            state = pending.pop()
            moves: dict[Regex, list[tuple[int, int]]] = defaultdict(list)
            self._share.spend(len(alphabet))
            for group in alphabet:
                if (target := self._after(state, group[0][0])) is not NOTHING:
                    moves[target] += group
            yield state, moves
            pending += sorted((each for each in moves if each not in seen), key=lambda each: -len(each.text))
            seen.update(moves)

    def _rebuilt(self, start: Regex) -> Regex:
        """Make the automaton, and then take its states away one by one. None stands for its way in and its way out."""
        edges: dict[Regex | None, dict[Regex | None, Regex]] = {None: {start: EMPTY}}
        for state, moves in self._explore(start):
            edges[state] = {target: regex.one_of(ranges) for target, ranges in moves.items()}
            if state.nullable:
                edges[state][None] = EMPTY
            if len(edges) > _MOST_STATES:
                raise ExhaustedError
        for removed in [state for state in reversed(edges) if state]:
            exits = edges.pop(removed)
            loop = regex.repeat(exits.pop(removed, NOTHING))
            self._share.spend(len(edges) // 8)
            for targets in edges.values():
                entry = targets.pop(removed, None)
                for target, way in exits.items() if entry else ():
                    assert entry
                    joined = regex.either(targets.get(target, NOTHING), regex.sequence(entry, loop, way))
                    self._share.spend(2 + len(joined.text) // 512)
                    if len(joined.text) > _LONGEST_TEXT:
                        raise ExhaustedError
                    targets[target] = joined
        return edges[None].get(None, NOTHING)
