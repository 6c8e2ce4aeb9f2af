"""Draws docs/performance.svg from the first table of docs/performance.md, so that the figures stand once."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
MODELS = {"SmolLM2-135M": "#2563eb", "SmolLM2-360M": "#ea8a0c"}
COLUMNS = (1, 3)  # of the table: each model's ratio over the peer
LEFT, ROW, PER_DOUBLING = 430, 30, 56


def x_of(ratio: float) -> float:
    return LEFT + PER_DOUBLING * math.log2(ratio)


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#1f2937") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def main() -> None:
    table = re.search(r"^\|---.*\n((?:\|.*\n)+)", (DOCS / "performance.md").read_text(), re.MULTILINE)
    assert table
    rows = [line.strip("|").split("|") for line in table[1].splitlines()]
    height = 70 + ROW * len(rows)
    shapes = [
        f'<rect width="880" height="{height}" fill="white"/>',
        text(12, 22, "Speed over llama-server's (log scale)"),
    ]
    shapes += [text(LEFT + 120 * index, 22, f"■ {name}", colour=MODELS[name]) for index, name in enumerate(MODELS)]
    for ratio in (1, 2, 4, 8, 16, 32, 64):
        shapes.append(
            f'<path d="M{x_of(ratio):.0f} 34V{height - 28}" stroke="{"#e5e7eb" if ratio > 1 else "#1f2937"}"/>'
        )
        shapes.append(text(x_of(ratio), height - 12, f"{ratio}x", "middle"))
    for number, cells in enumerate(rows):
        top = 40 + ROW * number
        shapes.append(text(LEFT - 36, top + 15, cells[0].strip(), "end"))
        for index, (column, colour) in enumerate(zip(COLUMNS, MODELS.values(), strict=True)):
            if found := re.search(r"([\d.]+)x", cells[column]):
                start, end = sorted([LEFT, x_of(float(found[1]))])
                y = top + 12 * index
                shapes.append(
                    f'<rect x="{start:.0f}" y="{y}" width="{max(1, end - start):.0f}" height="10" fill="{colour}"/>'
                )
                shapes.append(text(end + 5, y + 10, found[0], colour=colour))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {height}" font-family="sans-serif" font-size="12">'
    )
    (DOCS / "performance.svg").write_text("\n".join([opening, *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
