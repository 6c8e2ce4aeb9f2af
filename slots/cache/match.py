"""Comparing a prompt with what is cached, in any tier."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from slotwise.slots.tokens import TokenCache


class Held(Protocol):
    cache: TokenCache

    @property
    def exact(self) -> int: ...


H = TypeVar("H", bound=Held)


def longest_prefix(candidates: Iterable[H], tokens: TokenCache, limit: int, rewinds: bool) -> tuple[H | None, int]:
    best, best_length = None, 0
    for candidate in candidates:
        usable = min(candidate.exact, limit)
        # One that differs just past the best so far cannot beat it, which spares comparing the rest.
        if usable <= best_length or candidate.cache.tokens[best_length] != tokens.tokens[best_length]:
            continue
        length = tokens.common_prefix(candidate.cache, usable)
        if length > best_length and (rewinds or length == len(candidate.cache)):
            best, best_length = candidate, length
    return best, best_length


def overlaps(candidates: Iterable[H], tokens: TokenCache, length: int, rewinds: bool) -> tuple[H | None, list[H]]:
    """One candidate that makes the first `length` tokens redundant, or else those that they make redundant."""
    redundant = []
    for candidate in candidates:
        shorter = min(length, len(candidate.cache))
        if candidate.exact < len(candidate.cache) or not begins_with(tokens, candidate.cache, shorter):
            continue
        if shorter == length and (rewinds or len(candidate.cache) == length):
            return candidate, []
        if rewinds:
            redundant.append(candidate)
    return None, redundant


def begins_with(tokens: TokenCache, other: TokenCache, length: int) -> bool:
    """Whether the two share their first `length` tokens. The last of them is compared first, as a quick test."""
    if not 0 < length <= min(len(tokens), len(other)) or tokens.tokens[length - 1] != other.tokens[length - 1]:
        return False
    return tokens.common_prefix(other, length) == length


def later_runs(source: TokenCache, tokens: TokenCache, start: int, limit: int, least: int) -> list[tuple[int, int]]:
    """(start, end) in `source` of runs that, with what lies between them cut out, continue `tokens` from `start`."""
    runs: list[tuple[int, int]] = []
    haystack, width = source.tokens.tobytes(), source.tokens.itemsize
    searched = wanted = start
    while wanted + least <= limit:
        needle = tokens.tokens[wanted : wanted + least].tobytes()
        at = haystack.find(needle, searched * width)
        while at > 0 and at % width:
            at = haystack.find(needle, at + 1)
        if at < 0:
            break
        first = at // width
        length = tokens.slice(wanted, limit).common_prefix(source.slice(first, len(source)), limit)
        runs.append((first, first + length))
        searched, wanted = first + length, wanted + length
    return runs
