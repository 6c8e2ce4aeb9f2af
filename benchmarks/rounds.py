"""How the races take turns, and what they conclude from their rounds."""

import math
from collections.abc import Awaitable, Callable, Sequence
from statistics import median
from typing import TypeVar

T = TypeVar("T")

CONFIDENCE = 0.9
_MOST_DRAWS = 4  # for each round that is wanted


def turns(sides: int, number: int) -> list[int]:
    """The order of round `number`. It rotates and reverses, so that no side always runs first or after the same one."""
    order = [(side + number // 2) % sides for side in range(sides)] if sides > 2 else list(range(sides))
    return order if number % 2 else order[::-1]


async def play_rounds(
    play: Callable[[int, int], Awaitable[T | None]], sides: int, rounds: int
) -> tuple[list[list[T]], int]:
    """Each side's results, and how many rounds were void.

    `play` gets a side and a number to seed its prompts with. None voids the round for every side.
    """
    counted: list[list[T]] = [[] for _ in range(sides)]
    drawn = 0
    while len(counted[0]) < rounds and drawn < _MOST_DRAWS * (rounds + 2):
        results = {}
        for side in turns(sides, len(counted[0])):
            if (result := await play(side, drawn)) is None:
                break
            results[side] = result
        else:
            for side, result in results.items():
                counted[side].append(result)
        drawn += 1
    return counted, drawn - len(counted[0])


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """Where the true median lies, whatever the distribution. Of under eight values, that is their whole range."""
    ordered, count = sorted(values), len(values)
    trimmed = 0
    while 2 * sum(math.comb(count, below) for below in range(trimmed + 2)) <= (1 - CONFIDENCE) * 2**count:
        trimmed += 1
    return ordered[trimmed], ordered[-1 - trimmed]


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """Only figures of one round are divided, as a shared machine's speed drifts."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    low, high = median_interval(ratios)
    return f"{median(ratios):.2f}x ({low:.2f}-{high:.2f})"
