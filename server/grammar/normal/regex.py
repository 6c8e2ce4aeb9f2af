"""Regular expressions for whole strings, with intersection and complement. The constructors simplify."""

from collections.abc import Iterable
from dataclasses import dataclass, field

Ranges = tuple[tuple[int, int], ...]  # of code points: sorted, apart, and with both ends included

_CHARACTERS: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))


@dataclass(frozen=True, slots=True)
class Regex:
    text: str  # in llguidance's syntax, if it is plain
    operator: str = field(compare=False)
    parts: tuple["Regex", ...] = field(default=(), compare=False)
    nullable: bool = field(default=False, compare=False)  # it matches the empty string
    plain: bool = field(default=True, compare=False)  # it has no intersection, complement or assertion
    ranges: Ranges = field(default=(), compare=False)
    counts: tuple[int, int | None] = field(default=(1, 1), compare=False)


NOTHING = Regex(r"[^\x00-\x{10ffff}]", "set")
EMPTY = Regex("(?:)", "sequence", nullable=True)
CHARACTER = Regex("(?s:.)", "set", ranges=_CHARACTERS)
ANY = Regex("(?s:.*)", "repeat", (CHARACTER,), nullable=True, counts=(0, None))


def outside(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in sorted([*ranges, (0xD800, 0xDFFF), (0x110000, 0x110000)]):
        if start < low:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(gaps)


def spelled(ranges: Ranges) -> str:
    """The inside of a character class."""

    def one(point: int) -> str:
        return chr(point) if point < 128 and chr(point).isalnum() else rf"\x{{{point:x}}}"

    return "".join(one(low) if low == high else f"{one(low)}-{one(high)}" for low, high in ranges)


def one_of(ranges: Iterable[tuple[int, int]]) -> Regex:
    tidy = outside(outside(ranges))
    if tidy in ((), _CHARACTERS):
        return CHARACTER if tidy else NOTHING
    return Regex(f"[{spelled(tidy)}]", "set", ranges=tidy)


def exactly(text: str) -> Regex:
    return sequence(*(one_of([(point, point)]) for point in map(ord, text)))


def sequence(*items: Regex) -> Regex:
    parts = tuple(part for item in items for part in (item.parts if item.operator == "sequence" else (item,)))
    if any(item is NOTHING for item in items):
        return NOTHING
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    nullable, plain = all(item.nullable for item in items), all(item.plain for item in items)
    return Regex("".join(part.text for part in parts), "sequence", parts, nullable, plain)


def _operands(items: Iterable[Regex], operator: str, neutral: Regex) -> tuple[Regex, ...]:
    flat = {part.text: part for item in items for part in (item.parts if item.operator == operator else (item,))}
    return tuple(flat[text] for text in sorted(flat) if text != neutral.text)


def either(*items: Regex) -> Regex:
    parts = _operands(items, "either", NOTHING)
    if len(parts) < 2 or ANY in parts:
        return ANY if ANY in parts else parts[0] if parts else NOTHING
    nullable, plain = any(part.nullable for part in parts), all(part.plain for part in parts)
    text = f"(?:{'|'.join(part.text for part in parts if part is not EMPTY)})"
    return Regex(f"(?:{text}?)" if EMPTY in parts else text, "either", parts, nullable, plain)


def both(*items: Regex) -> Regex:
    parts = _operands(items, "both", ANY)
    if len(parts) < 2 or NOTHING in parts:
        return NOTHING if NOTHING in parts else parts[0] if parts else ANY
    nullable = all(part.nullable for part in parts)
    return Regex(f"(?:{'&'.join(part.text for part in parts)})", "both", parts, nullable, plain=False)


def complement(item: Regex) -> Regex:
    if item.operator == "complement":
        return item.parts[0]
    if item in (ANY, NOTHING):
        return NOTHING if item == ANY else ANY
    return Regex(f"(?~{item.text})", "complement", (item,), not item.nullable, plain=False)


def repeat(item: Regex, fewest: int = 0, most: int | None = None) -> Regex:
    if most == 0 or item is EMPTY or item is NOTHING:
        return NOTHING if item is NOTHING and fewest else EMPTY
    if (fewest, most) == (1, 1):
        return item
    if (item, fewest, most) == (CHARACTER, 0, None):
        return ANY
    text = item.text if item.operator in ("set", "either") else f"(?:{item.text})"
    text += f"{{{fewest},{'' if most is None else most}}}"
    return Regex(text, "repeat", (item,), item.nullable or not fewest, item.plain, counts=(fewest, most))
