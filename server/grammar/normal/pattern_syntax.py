"""Parses a schema's pattern: ECMAScript's syntax, with the additions that Python and Rust programs often write."""

import functools
import re

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.regex import Ranges, Regex

_DEEPEST = 32
_SPACES = (0x20, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF)
_CLASSES: dict[str, Ranges] = {
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": ((9, 13), (0x2000, 0x200A), *((point, point) for point in _SPACES)),
}
_CONTROLS = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8, "0": 0}
_ASSERTIONS = {"^": "start", r"\A": "start", "$": "end", r"\Z": "end", r"\z": "end"}
_LOOKS = {"?=": "ahead", "?!": "not ahead", "?<=": "unknown", "?<!": "unknown"}


class PatternError(ValueError):
    pass


def _assertion(operator: str, *parts: Regex) -> Regex:
    return Regex(f"(?{operator}:{''.join(part.text for part in parts)})", operator, parts, nullable=True, plain=False)


@functools.lru_cache(256)
def _is_known(named_class: str) -> bool:
    from llguidance import LLMatcher

    return not LLMatcher.validate_grammar(f"start: /[{named_class}]/")


class Parser:
    def __init__(self, source: str) -> None:
        self._source, self._at = source, 0

    def parse(self) -> Regex:
        parsed = self._alternatives("", 0)
        if self._at < len(self._source):
            raise PatternError("unopened group")
        return parsed

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self._source, self._at):
            self._at = found.end()
        return found

    def _alternatives(self, flags: str, depth: int) -> Regex:
        if depth > _DEEPEST:
            raise PatternError(f"more than {_DEEPEST} nested groups")
        options: list[list[Regex]] = [[]]
        while self._source[self._at : self._at + 1] not in ("", ")"):
            if found := self._take(r"\||\(\?([isu]+)\)"):
                flags += found[1] or ""
                options += [] if found[1] else [[]]
            else:
                options[-1].append(self._repeated(self._atom(flags, depth)))
        return regex.either(*(regex.sequence(*option) for option in options))

    def _repeated(self, atom: Regex) -> Regex:
        if not (found := self._take(r"(?:([*+?])|\{([0-9]{1,9})(,?)([0-9]{0,9})\})\??")):
            return atom
        if found[1]:
            return regex.repeat(atom, int(found[1] == "+"), 1 if found[1] == "?" else None)
        fewest = int(found[2])
        most = int(found[4]) if found[4] else None if found[3] else fewest
        if most is not None and most < fewest:
            raise PatternError("a repetition's counts are out of order")
        return regex.repeat(atom, fewest, most)

    def _atom(self, flags: str, depth: int) -> Regex:
        if found := self._take(r"[$^]|\\[AZzbB]"):
            return _assertion(_ASSERTIONS.get(found[0], "unknown"))
        if self._take(r"\\[1-9][0-9]*|\\k<\w+>|\(\?P=\w+\)"):  # a backreference
            return regex.sequence(_assertion("unknown"), regex.ANY)
        if found := self._take(r"\((\?<?[=!]|\?P?<\w+>|\?([isu]*):)?"):
            inside = self._alternatives(flags + (found[2] or ""), depth + 1)
            if not self._take(r"\)"):
                raise PatternError("unclosed group")
            return _assertion(_LOOKS[found[1]], inside) if found[1] in _LOOKS else inside
        if self._take(r"[*+?]|\{[0-9]*,?[0-9]+,?\}"):
            raise PatternError("a repetition or group of an unknown form")
        if self._take(r"\."):
            return regex.CHARACTER if "s" in flags else regex.one_of(regex.outside([(10, 10)]))
        if not (found := self._take(r"\[(\^?)")):
            return _character_class([self._member()], flags, negated=False)
        members: list[Ranges | str] = []
        while not self._take(r"\]"):
            posix = self._take(r"\[:[a-z]{4,6}:\]")
            members += [posix[0]] if posix else self._range()
        return _character_class(members, flags, negated=bool(found[1]))

    def _range(self) -> list[Ranges | str]:
        low = self._member()
        if not self._take(r"-(?!\])"):
            return [low]
        high = self._member()
        if isinstance(low, str) or isinstance(high, str) or any(end != ((end[0][0],) * 2,) for end in (low, high)):
            return [low, ((45, 45),), high]
        if low > high:
            raise PatternError("a range is out of order")
        return [((low[0][0], high[0][0]),)]

    def _member(self) -> Ranges | str:
        """Some characters, or the name of a class of them."""
        if found := self._take(r"\\[pP](\{[\w=]{1,64}\}|[A-Z])"):
            return found[0]
        if found := self._take(r"\\([dwsDWS])"):
            return _CLASSES.get(found[1]) or regex.outside(_CLASSES[found[1].lower()])
        if found := self._take(r"\\u(?i:(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2}))"):
            point = ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        elif found := self._take(
            r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{((?:10|0?[0-9a-fA-F])?[0-9a-fA-F]{1,4})\})"
        ):
            point = int(found[1] or found[2] or found[3], 16)
        elif found := self._take(r"\\c([A-Za-z])"):
            point = ord(found[1]) % 32
        elif found := self._take(r"\\([tnvfrb]|0(?![0-9]))|\\([^A-Za-z0-9])|([^\\])"):
            point = _CONTROLS[found[1]] if found[1] else ord(found[2] or found[3])
        else:
            raise PatternError("an unknown escape, or an unclosed class")
        return ((point, point),)


def _character_class(members: list[Ranges | str], flags: str, negated: bool) -> Regex:
    names = [member for member in members if isinstance(member, str)]
    ranges = [pair for member in members if not isinstance(member, str) for pair in member]
    if not all(map(_is_known, names)):
        raise PatternError("an unknown class of characters")
    if "i" in flags and max(ranges, default=(0, 0), key=lambda pair: pair[1])[1] < 128 and not names:
        letters = [point ^ 32 for low, high in ranges for point in range(low, high + 1) if chr(point).isalpha()]
        ranges, flags = ranges + [(point, point) for point in letters], ""
    if names or "i" in flags:
        inside = "^" * negated + regex.spelled(regex.one_of(ranges).ranges) + "".join(names)
        return Regex(f"(?{'i' * ('i' in flags)}:[{inside}])", "opaque")
    return regex.one_of(regex.outside(ranges) if negated else ranges)
